"""The units in which the checker charges for rounding in IEEE doubles."""

UNIT = 2.0**-53  # the relative error of one rounding
# A charge for one rounding. The spare half covers the rounding of the error bounds themselves, and underflow.
ROUNDING = 2 * UNIT
