"""Hand-written as-of features for the data sets of `benchmarks.rows`, and the LightGBM model that reads them.

Each function takes rows with the moment at which each is `asked`, its `label`, and the time at which that is `known`.
"""

from collections import defaultdict

import lightgbm
import numpy as np
import pandas as pd

Tables = dict[str, pd.DataFrame]

_SETTINGS = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 15, "num_threads": 1, "verbose": -1}
_ELO_STEP = 30  # These are the usual values for national teams.
_ELO_HOME_ADVANTAGE = 100


def fit_and_predict(past: pd.DataFrame, labels: pd.Series, later: pd.DataFrame) -> np.ndarray:
    """Stop early on the last fifth of the past rows, fit again on all of them, and score the later rows."""
    settings = _SETTINGS | {"feature_fraction": 0.7, "min_data_in_leaf": 40}
    cut = len(past) * 4 // 5
    earlier = lightgbm.Dataset(past[:cut], labels[:cut])
    stop = lightgbm.early_stopping(50, verbose=False)
    tuned = lightgbm.train(settings, earlier, 1500, [earlier.create_valid(past[cut:], labels[cut:])], callbacks=[stop])
    return lightgbm.train(settings, lightgbm.Dataset(past, labels), tuned.best_iteration).predict(later)


def _history(rows: pd.DataFrame, key: pd.Series, events: pd.DataFrame, their_key: pd.Series, value: str) -> np.ndarray:
    """Summarise the `value` of the events with each row's key that were known before the row is asked about."""
    events = events.assign(key=their_key).sort_values("known", kind="stable")
    values = events[value].astype(float).groupby(events.key)
    running = events[["key", "known"]].assign(count=values.cumcount() + 1, last=events[value].astype(float))
    running["mean"] = values.cumsum() / running["count"]
    running["least"] = values.cummin()
    for half_life in (3, 20):
        running[f"recent {half_life}"] = values.ewm(halflife=half_life).mean().droplevel(0)
    asked = pd.DataFrame({"key": key, "asked": rows.asked})
    found = pd.merge_asof(asked, running, left_on="asked", right_on="known", by="key", allow_exact_matches=False)
    found["wait"] = (found.asked - found.known).dt.total_seconds()
    return found.drop(columns=["key", "asked", "known"]).to_numpy()


def _joined(own: pd.DataFrame, *histories: np.ndarray) -> pd.DataFrame:
    own = own.astype(dict.fromkeys(own.select_dtypes(["object", "string"]), "category"))
    return own.join(pd.DataFrame(np.hstack(histories), own.index).add_prefix("history_"))


def bitcoin(rows: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    keys = [(mine, theirs) for mine in (rows.src, rows.dst) for theirs in (rows.src, rows.dst)]
    keys.append((rows.src * 10_000 + rows.dst, rows.dst * 10_000 + rows.src))
    found = [_history(rows, mine, rows, theirs, value) for mine, theirs in keys for value in ("rating", "label")]
    return _joined(rows[[]], *found)


def football(rows: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    margins = rows.home_score - rows.away_score
    ratings: dict[str, float] = defaultdict(float)
    before = []
    for match, margin in zip(rows.itertuples(), margins, strict=True):
        home = ratings[match.home_team]
        away = ratings[match.away_team]
        lead = home - away + _ELO_HOME_ADVANTAGE * (not match.neutral)
        before.append([home, away, lead])
        change = _ELO_STEP * max(abs(margin), 1) ** 0.5 * ((np.sign(margin) + 1) / 2 - 1 / (1 + 10 ** (-lead / 400)))
        ratings[match.home_team] += change
        ratings[match.away_team] -= change
    sides = [rows.assign(team=rows.home_team, margin=margins), rows.assign(team=rows.away_team, margin=-margins)]
    games = pd.concat(sides, ignore_index=True)
    form = [_history(rows, team, games, games.team, "margin") for team in (rows.home_team, rows.away_team)]
    return _joined(rows[["neutral"]].assign(friendly=rows.tournament == "Friendly"), np.array(before), *form)


def flights(rows: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    own = rows[["carrier", "origin", "distance", "tailnum"]].merge(tables["planes"], how="left").drop(columns="tailnum")
    own["hour"] = rows.departs_at.dt.hour + rows.departs_at.dt.minute / 60
    own["weekday"] = rows.departs_at.dt.weekday
    keys = [rows.carrier, rows.origin, rows.dest, rows.tailnum]
    return _joined(own, *(_history(rows, key, rows, key, value) for key in keys for value in ("arr_delay", "label")))


def invoices(rows: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    rows = rows.assign(days=(rows.paid_at - rows.issued_at).dt.days)
    own = rows.merge(tables["customers"], how="left")[["amount", "medium", "country"]]
    return _joined(own, *(_history(rows, rows.customer_id, rows, rows.customer_id, each) for each in ("days", "label")))


def film_ratings(rows: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    own = rows.merge(tables["films"], how="left")[["year"]]
    keys = [rows.user_id, rows.film_id]
    return _joined(own, *(_history(rows, key, rows, key, value) for key in keys for value in ("rating", "label")))


def students(rows: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    marks = tables["submissions"].rename(columns={"submitted_at": "known"}).dropna(subset="score")
    history = _history(rows, rows.enrolment_id, marks, marks.enrolment_id, "score")
    of_course = pd.DataFrame(history).fillna({0: 0}).groupby(rows.course_id).transform("mean").to_numpy()
    own = ["highest_education", "imd_band", "age_band", "num_of_prev_attempts", "studied_credits", "disability"]
    found = rows.merge(tables["courses"], how="left")[[*own, "code_module"]]
    return _joined(found.assign(days=(rows.asked - rows.registered_at).dt.days), history, history - of_course)
