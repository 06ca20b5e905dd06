"""Every threshold of the leakage checks, with where it came from.

A leak costs far more than a missing honest column, so each is set to leave a column out in doubt.
"""

# Standard errors. Chance passes this once in 30,000 tests, and a run makes about a thousand.
SIGNIFICANCE = 4.0

# A column may be left out on evidence that has a chance of this much, times the share of the labels' variance that it
# explains. Those shares add up to about 1, so this costs an honest column in one run of fifty. Small tables need it.
DOUBT = 0.02

# The fewest rows on each side of a comparison. With fewer, a value that half of all rows have cannot be missed by
# more than chance.
LEAST_ROWS = 12

# The share of the labels' variance that a column must explain before its drift counts. A column that explains less
# moves ROC AUC by about .01 at most.
LEAST_EXPLAINED = 0.01

# How far the open questions may go towards looking like a single outcome. An honest column gives 0 and a leak gives 1,
# so this is the midpoint.
MOST_LIKE_ONE_OUTCOME = 0.5

# Times the largest step between earlier periods. One in a dozen honest steps is the largest so far, and hardly any is
# twice that. It is also how much better an entity's latest items may suit a column than its earlier ones do.
LEAP = 2.0

# Times rarer, in odds, for a value to have vanished. Honest cohorts of the generated shops thin out by less than 2
# from one reference date to the next.
RARER = 4.0

# The share of its predictive variance below which a column is constant for the open questions. It allows for one
# stray value in a hundred.
COLLAPSED = 0.02

# The share of entities for which a column may differ between dates and still be undated, as with a second subscription.
MOST_CHANGING = 0.05

# The share of a column's variance that the events may leave unexplained, if it is a summary of them. A total with 30%
# noise leaves about a quarter.
MOST_UNEXPLAINED = 0.3

# Times as much must be unexplained on an earlier date. Honest rates reach 3 in generated shops with a short history.
BETTER_EXPLAINED = 3.5

# The share of variance that a ridge on ranks leaves even of an exact total.
ROUNDING = 0.01

# The correlation of early and late events, given a column, below which the column is an effect of them. Honest columns
# of the generated shops stay above -0.05, and totals and their tiers that overstate a score reach -0.2 to -0.6.
COLLIDER = -0.1

# What an undated column that shows no sign of being a cause may add to the correlation of forecasts and labels. If it
# leaks, it then overstates ROC AUC by about .035 at most. The true rate of a shop with 12 orders a year adds .05.
MOST_UNPROVEN_GAIN = 0.06

# The share of the labels' variation that a column of a node table may leave, and still all but spell the label out.
# That is about 3% of a balanced label flipped.
COPY_OF_LABEL = 0.06
