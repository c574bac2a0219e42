"""The tuned numbers of the default loop, which are the same for every task.

Batch sizes, caps on rows and other numbers that only bound the work stand beside their code.
"""

# ---- The machine

# Earlier actions are averaged with these rates of decay, and a rate of 0 gives the last one alone.
# Stored machines depend on them.
ACTION_DECAYS = (0.0, 0.5, 0.8, 0.95)
# The width of the deep layers for the smallest tasks and for large ones, and the hidden layer's.
WIDTHS, HIDDEN_UNITS = (64, 160), 32
# In deviations. No input or output goes further, so that one jolt cannot throw a rollout off.
LARGEST_CHANGE = 12.0
# Adam's rate for a family, for a machine that starts far from the target, and for one near it.
FAMILY_RATE, FAR_RATE, NEAR_RATE = 5e-3, 1e-2, 7e-4
MUON_RATE = 0.02
# Errors past this many deviations count linearly, so that contacts do not swamp the rest. A
# family's parameters show in the small ones.
FAMILY_HUBER, HUBER = 0.01, 0.05
# The price of each input from the past, over the root of the number of steps. Few steps can be
# fitted by their past alone, and such a machine predicts no others.
PRICE_OF_THE_PAST = 0.1
# Without samples, a linear model's predictions stand in for them, up to so many deviations from the
# real steps. They count for less by this power of the gain that nonlinear features would bring.
LINEAR_REACH, LINEAR_STRICTNESS = 2.0, 8
# The prior of the hidden layer is this much wider than its spread over the members.
PRIOR_WIDTH = 2.0
# In inference, errors follow a Student's t with these degrees of freedom, so contacts count little.
FREEDOM = 3
# Residuals are clipped at this many of their scales, so that a contact does not bend a fit.
LARGEST_RESIDUAL = 3.0
# Prediction errors are summed over so many steps, and a noisy plant's evidence over so many. A
# sensor's noise cancels in the sum, and a model's own error does not.
ERROR_SPAN, NOISY_SPAN = 4, 8
# On a large task, transferred samples are worth so many real steps. Beyond that number they fade,
# and the real steps alone decide wherever there are any.
SAMPLES_WORTH = 3000

# ---- Thresholds on a prediction error, which is 0 if exact and 1 if no better than no change

# Under this, a target is taken for a version of the source.
RECOGNISED = 0.5
# Samples with a larger error would only pass for knowledge of their states.
USELESS_SAMPLES = 0.7
# From this on a source explains nothing. An affine map of a large task is counted as no better.
UNEXPLAINED = 0.75
# With the goal gap added: under the first a pairing is sure, and under the second a source is
# close.
SURE, CLOSE = 0.3, 0.4
# The goal gap past which a source is not tried.
OPPOSED_GOALS = 0.6
# A source's machine makes the forecasts only if the plain one's error is this many times its own.
CLEARLY_BETTER = 1.1
# A policy gets a memory by default if that divides some sensor's error by this.
PLAIN_GAIN_OF_MEMORY = 1.6

# ---- Rollouts

# They draw the hidden layer around the inferred one, this many deviations of its prior away.
HIDDEN_SPREAD = 0.08
# They add noise of this many times the typical error, which is measured on fitted steps.
ROLLOUT_NOISE = 2.0
# A step is novel if its source layer lies further out than this share of the known steps do. The
# first is for transferred samples, which reach further than the target will.
KNOWN_SHARE_OF_SAMPLES, KNOWN_SHARE_OF_STEPS = 0.75, 0.99
# In a forecast, novelty n leaves exp(-NOVELTY_DISCOUNT n) of a step's gain over the worst pace.
# Past the second figure, the rollout is truncated for uncertainty.
NOVELTY_DISCOUNT, MOST_NOVELTY = 2.0, 3.0
# A fitted cost of tracking is used only if its error is under this share of the rewards' spread.
TRACKING_COST_ERROR = 0.15
# A goal that has not been seen is sought this share of each sensor's range beyond the known steps.
FRONTIER = 0.15

# ---- Learners

# Each gradient learner's rate, the noise on its outputs, and its price of novelty. No one setting
# suits every target: a bold learner can exploit the machine, and a careful one can stay stuck.
CAREFUL, BOLD = (5e-4, 0.3, 4.0), (1e-3, 0.4, 1.2)
# The ranges of those three for the further learners of a larger population. They centre on the
# careful learner's, since they are averaged with it, and a poor machine overrates bolder ones.
STYLE_RANGES = (2.5e-4, 1e-3), (0.2, 0.45), (2.5, 6.4)
# The gradient runs through so many steps of the machine. Longer ones compound its errors.
GRADIENT_STEPS = 5
# The critics' rate, and how fast their targets follow. They adapt alone for a share of the updates.
CRITIC_RATE, CRITIC_TARGET_RATE, CRITIC_WARM_UP = 1e-3, 0.1, 0.1
# Soft actor-critic's rates for critics and actor. A warm start has lower ones, to keep what it
# knows.
FRESH_SAC_RATES, WARM_SAC_RATES = (1e-3, 1e-3), (6e-4, 3e-4)
# The share of real steps in its batches. Without trials to correct the machine, they count for
# more.
REAL_SHARE, OFFLINE_REAL_SHARE = 0.25, 0.5
# Fitted Q-iteration's rate, how far it widens the gaps between actions, and its trace's decay.
Q_RATE, ACTION_GAP, Q_TRACE = 3e-3, 0.85, 0.9
# The first spread of the search that tunes a mapped policy, and of that for a linear controller.
TUNING_SPREAD, LINEAR_SPREAD = 0.4, 0.05
# For a linear controller, moving by 1% of the range at each step counts as so many per cent of
# cost.
PRICE_OF_MOVING = 3.0
# The updates in a stage of a large task, as multiples of the setting `learner_updates`.
SAC_UPDATES, GRADIENT_UPDATES, MACHINE_UPDATES = 2.0, 0.15, 0.15
# The effort of a source's learners, or of the plain ones, while others clearly lead them.
TRAILING_EFFORT = 0.25

# ---- Policy selection, in units of the spread of returns

# The priors' ranges for a forecast's error and an episode's luck, and the forecasts' common bias.
# The error's floor is above zero because the machine was fitted to the episodes that check it.
FORECAST_GAPS, LUCK, FORECAST_BIAS = (0.08, 0.5), (0.03, 0.6), 0.3
# The chance that a forecast says nothing: if none of its rollouts was truncated, and if all were.
VOID_FORECAST = (0.05, 0.7)
# Such a candidate's prior: its share of the best one's gain over random actions, and a deviation.
VOID_GAIN, VOID_GAP = 0.3, 0.4
# The failures in an episode that a trained policy's forecast misses, for each unit of the machine's
# error. The policy may lean on that error, and fail later than a cut episode could show.
UNSEEN_FAILURES = 5.0
# A candidate that costs this many times the best is hopeless, and how much more says nothing.
HOPELESS_COST = 10.0
# An episode is abandoned once it trails the best candidate by this, beyond uncertainty and luck.
HOPELESS_EPISODE = 0.25
# The chances of beating the plain learners at which a source stays in the run, and is credited.
PROMISING, CREDITED = 0.25, 0.9
# The charge for moving a control by its whole range in each step, and the most that is charged for,
# so that smoothness cannot outweigh a far better return.
CHARGE_FOR_MOVING, MOST_CHARGED_MOVE = 0.4, 0.1
# How much likelier to fail a candidate may be than the baseline, or else than the safest: on a
# plant that the user protects, and on any other.
PROTECTED_RISK, USUAL_RISK = 0.1, 0.5
# The noise on a continuous policy's outputs in the probe, and in a later episode that will be cut.
# The machine needs to see other actions than the policy's own.
GUIDE_NOISE, DITHER = 0.25, 0.4
