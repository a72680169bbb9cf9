"""Mean field and Bethe by their fixed-point equations: sweeps, Newton, and the double loop."""
