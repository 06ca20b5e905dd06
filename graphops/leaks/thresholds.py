"""The thresholds of the leakage checks, each with the reason for its value.

A leak costs far more than the loss of a legitimate column, so each threshold drops a column when in doubt.
"""

# The number of standard errors at which a result is significant. Chance exceeds it once in 30,000 tests, and a run
# makes about a thousand.
SIGNIFICANCE = 4.0

# The false-alarm rate that is shared among the columns. A column may be dropped at a p-value of this much times the
# share of the labels' variance that it explains. Those shares add up to about 1, so a legitimate column is lost in one
# run of fifty. Small tables need this, since they cannot reach `SIGNIFICANCE`.
FALSE_ALARM_RATE = 0.02

# The fewest rows on each side of a comparison. With fewer, even the complete absence of a value that half of all rows
# usually have is not significant.
LEAST_ROWS = 12

# The share of the labels' variance that a column must explain before its drift counts. A column that explains less
# changes ROC AUC by about .01 at most.
LEAST_EXPLAINED = 0.01

# How far the open questions may shift towards a single outcome. A legitimate column gives 0 and a leak gives 1, so this
# is the midpoint.
MAX_SHIFT_TO_ONE_OUTCOME = 0.5

# A shift is suspect if it is this many times the largest step between earlier periods. About one legitimate step in a
# dozen is the largest so far, but hardly any is twice as large. The same ratio limits how much more affinity an
# entity's latest items may have to a column than its earlier items have.
MAX_STEP_RATIO = 2.0

# A value has vanished if its odds fall by this factor. In the generated shops, legitimate cohorts shrink by a factor of
# less than 2 from one reference date to the next.
RARER = 4.0

# A column is constant on the open questions if its predictions keep less than this share of their variance. This allows
# for one stray value in a hundred.
MIN_VARIANCE_RATIO = 0.02

# A column still counts as undated if it differs between dates for up to this share of entities, as it does for those
# with a second subscription. This is a judgement.
MAX_CHANGING_SHARE = 0.05

# A summary of the events has at most this share of its variance left unexplained by them. A total with 30% noise leaves
# about a quarter.
MAX_UNEXPLAINED_SHARE = 0.3

# A summary of the events has this many times as much unexplained variance on an earlier date. Legitimate rates reach 3
# in generated shops with a short history.
BETTER_EXPLAINED = 3.5

# The share of variance that a ridge regression on ranks leaves unexplained even for an exact total.
ROUNDING = 0.01

# A column is an effect of the events if the partial correlation of early and late events, given the column, is below
# this. Legitimate columns of the generated shops stay above -0.05. Totals and tiers that inflate a score reach -0.2 to
# -0.6.
COLLIDER_CORRELATION = -0.1

# The most that an undated column may add to the correlation of predictions and labels, if nothing shows that it is a
# cause. If it leaks, it then inflates ROC AUC by about .035 at most. For comparison, the true order rate in a shop with
# 12 orders a year adds .05.
MAX_UNPROVEN_GAIN = 0.06

# A column of a node table is a copy of the label if it leaves less than this share of the labels' variation
# unexplained. That corresponds to flipping about 3% of a balanced binary label.
COPY_OF_LABEL = 0.06
