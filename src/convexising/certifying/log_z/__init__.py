"""The search for a proved interval on log Z. Each module here uses only those below it.

request      one call of `certify`, from its start to a certificate
distributed  the parts of a model, each searched by a worker of an executor
search       a model as a list of goals: its components, and its halves for marginals
portfolio    runs slices of time in threads, and checks what they find
schedule     which arm gets the next slice, and how long a slice
arms         one prover on one goal, with a forecast of its gain
goal         one model, with the best claim on each side
clock        the time limit
"""
