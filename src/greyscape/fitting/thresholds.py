"""Every statistical threshold that steers a result, each with its reason. docs/trust.md measures them."""

NOISE_FLOOR = 1e-7
"""The least noise level, as a share of a measured name's spread, lest exact data weigh infinitely."""
EXACT = 1e-5
"""A mean squared error, in units of the data's spread, that no further fitting needs to lower."""
RESOLUTION = 5e-4
"""With no noise at all, the nets' and the solver's own errors still move a value by about this share."""
ROUNDING, NETS_ERROR = 1e-4, 2e-3
"""Shares of the data's spread within which a misfit may be the solver's, or a finite net's."""

SETTLED, SETTLED_SHARE = 1.0, 0.01
"""A fit has settled once its steps gain less than one standard error, or a hundredth of the variance."""
LOST, LOST_FACTOR = 0.25, 4.0
"""Joined segments have lost the data if their error is half the spread, and twice that of short segments."""
ROUGH_AS_NOISE = 0.5
"""Residuals whose autocorrelation is below this hold nothing that a deep network could learn."""
TRAINED = 3e-4
"""A mean squared error, in units of the data's spread, below which training on minibatches seldom gets."""
CLEARLY_BETTER, CLEARLY_Z = 0.8, 2.0
"""A model replaces a simpler one if its squared error is a fifth lower, by two standard errors."""
ADAPTS_FACTOR, ADAPTS_SLACK = 4.0, 0.01
"""A net has adapted if its error varies twofold at most over the ranges, or by a tenth of the spread."""

ABSORBED_IF_FREE, ABSORBED_IF_RESTRICTED = 0.1, 0.5
"""The share of a direction's curvature that the heads' prior must give for the nets to have absorbed it. A
finite net seems to pin down what a richer one would absorb, so little is enough unless the user limits it."""
MOVES = 0.02
"""A parameter takes part in a direction if it moves by this share of it. Less is a finite net's error."""

DETECTED, CONTRADICTED, MISFITS = 0.04, 0.02, 0.005
"""The p-values at which a missing term is detected, a restriction rejected, and residuals called a misfit.
Any of them says that something is missing; they overlap, and raise about 5% of false alarms together."""
MISFIT_RATIO = 2.0
"""Residuals this many times the noise floor misfit. A term of three times the noise leaves 3.2, and the
floor of a few dozen rows is good to a quarter."""
SLOWEST_NOISE = 0.9
"""Residuals that follow one another more closely than AR(1) noise of this correlation are no noise."""
TELLING_ROWS, SMOOTH_RATIO = 120, 2.5
"""From this many rows, a misfit of three times the noise is told from slow noise. With fewer, residuals this
many times their steps misfit: such a term leaves about 3, and AR(1) noise of correlation 0.7 leaves 1.8."""
EXCEEDS = 0.05
"""The p-value at which scatter exceeds a declared sd, or series disagree by more than their noise."""
LEAST_FREEDOM = 0.1
"""The share of the measurements that is left to the noise, however many unknowns there are."""
STRANGER = 0.002
"""The chance that a new series of the population is taken for one that lies outside it."""
WILD = 1e-4
"""The chance that noise as heavy-tailed as Student's t with 8 degrees gives any row that is called wild."""

SAME_LOSS = 0.1
"""Losses this close are one optimum's."""
RANGE_PRECISION = 12.0
"""Of a scaled parameter that may lie anywhere in its range."""
RIVALS = 10.0
"""Points of score within which an explanation is a rival: odds of 150 to 1."""
NO_BETTER_THAN_MEAN = 0.8
"""A model that leaves this share of the data's variance has not caught their shape at all."""
AFTER_CHOICE = 1.5
"""By which `likely` widens the best explanation's interval, which ignores that the data chose its form."""
NET_FINDS_MORE = 1.15
"""An explanation leaves something if its residuals are significantly, and this many times, the hybrid's
noise."""
NET_LEAVES = 0.01
"""The share of the hybrid's gain that a smaller net may leave to first order, and still be worth a fit."""
NOISE_EDIT, OUTLYING = 20.0, 4.0
"""Points that another kind of noise must gain: the cost of an edit, and the rivals' margin. And the robust
standard deviations from which a row is then named an outlier."""
NOISE_EDIT_SHARE = 0.1
"""The same for each measurement. Less would narrow an interval by under a twentieth."""
GROSS_SHARE = 1.0
"""The gain for each measurement from which outliers are beyond doubt: they nearly triple the variance."""
WHITE = 0.2
"""The autocorrelation up to which innovations count as white: it leaves 4% of their variance to foretell."""
MIMICKED, ABSORBED_WHOLLY = 0.15, 2e-3
"""A further edit is in the blind spot if the theory mimics all but this share of it in the equations; or if
the fit mimics all but this share of its effect on the measurements, which only a symmetry does."""

TOLERANCE = 0.1
"""The default share by which a parameter may move, and still be stable."""
AT_BOUND, AT_BOUND_OF_RANGE = 0.005, 0.01
"""An estimate is at a bound that is within this share of its own size, and this share of its range."""
QUADRATIC = 0.2
"""A first-order interval is good if the loss at its ends is off by less than this: its width by a tenth."""
FAR_BEYOND = 30.0
"""A side is open if the loss stays flat this many times past a log range's edge, or one range further."""
