"""Lists over time, beside what a user would try first.

`--graphs` is a folder of logs, each with an events.parquet of `user_id`, `item_id` and `time`, and of RelBench's f1.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from benchmarks.common import GRAPH_FOLDERS, at_hand, graph_files, main, table
from benchmarks.jobs import gib, run_job
from graphops_workflows import ask, rank

_K = 10
_LOGS = {"gifts": (30, 2), "grocer": (30, 1), "films": (180, 8)}  # a window's days, and how many windows are tested
_F1_DATES = pd.date_range("2010-01-01", periods=5, freq="365D")

Lists = dict[object, list[object]]


def _precisions(lists: Lists, truth: pd.Series) -> list[float]:
    found = []
    for user, items in truth.items():
        hits = np.array([item in items for item in lists.get(user, [])[:_K]], float)
        found.append((hits * hits.cumsum() / (1 + np.arange(len(hits)))).sum() / min(len(items), _K))
    return found


def _als(past: pd.DataFrame, users: pd.Index, new: bool) -> Lists:
    from implicit.cpu.als import AlternatingLeastSquares

    (rows, user_ids), (columns, item_ids) = pd.factorize(past.user_id), pd.factorize(past.item_id)
    counts = sparse.csr_matrix((np.ones(len(past), np.float32), (rows, columns)))
    counts.data = 1 + 4 * np.log1p(counts.data)
    model = AlternatingLeastSquares(factors=64, regularization=10, random_state=0)
    model.fit(counts, show_progress=False)
    asked = user_ids.get_indexer(users)
    best, _ = model.recommend(asked, counts[asked], N=_K, filter_already_liked_items=new)
    return {user: list(item_ids[items]) for user, items in zip(users, best, strict=True)}


def _rivals(past: pd.DataFrame, users: pd.Index, since: pd.Timestamp, new: bool) -> list[Lists]:
    """Recent popularity, own history filled up with that, and ALS."""
    popular = list(past[past.time >= since].item_id.value_counts().index)
    pairs = past[past.user_id.isin(users)].groupby(["user_id", "item_id"]).time.agg(["size", "max"]).reset_index()
    own = pairs.sort_values(["size", "max"], ascending=False).groupby("user_id").item_id.agg(list)
    unseen = {user: list(pd.Index(popular[: _K + len(own[user])]).difference(own[user], sort=False)) for user in users}
    history = {user: own[user] + unseen[user] for user in users}
    return [unseen if new else dict.fromkeys(users, popular), {} if new else history, _als(past, users, new)]


def _row(
    name: str, events: pd.DataFrame, dates: list[pd.Timestamp], days: int, new: bool, **question: object
) -> list[str]:
    """Each date has a run of its own. Those who had an event both before it and in its window are scored."""
    window, scores = pd.Timedelta(days=days), [[], [], [], []]
    for date in dates:
        past, coming = events[events.time < date], events[(events.time >= date) & (events.time < date + window)]
        coming = coming[coming.user_id.isin(past.user_id)]
        if new:
            had = pd.MultiIndex.from_frame(past[["user_id", "item_id"]])
            coming = coming[~pd.MultiIndex.from_frame(coming[["user_id", "item_id"]]).isin(had)]
        truth = coming.groupby("user_id").item_id.agg(set)
        listed = ask(**question, within=f"{days}d", at=str(date), k=_K, new=new).neighbours.to_pandas()
        ours = listed.groupby("id").neighbour.agg(list).to_dict()
        for found, lists in zip(scores, [ours, *_rivals(past, truth.index, date - window, new)], strict=True):
            found += _precisions(lists, truth)
    cells = ["" if new and place == 2 else f"{np.mean(found):.3f}" for place, found in enumerate(scores)]
    print(row := [name + ", new items alone" * new, f"{len(scores[0]):,}", *cells], file=sys.stderr, flush=True)
    return row


def lists() -> str:
    rows = []
    if at_hand(["f1"]):
        tables = {
            name: GRAPH_FOLDERS[0] / "f1" / f"{name}.parquet" for name in ("results", "races", "drivers", "circuits")
        }
        results, races = pd.read_parquet(tables["results"]), pd.read_parquet(tables["races"]).set_index("id")
        events = results.assign(user_id=results.driverId, item_id=results.raceId.map(races.circuitId))
        question = {"tables": tables, "for_each": "drivers", "list": "results.circuitId"}
        for years, dates in (("2010", _F1_DATES[:1]), ("2010 to 2014", _F1_DATES)):
            rows.append(_row(f"f1, a driver's circuits in {years}", events, list(dates), 365, False, **question))
    for name in at_hand(_LOGS):
        (days, windows), events = _LOGS[name], pd.read_parquet(GRAPH_FOLDERS[0] / name / "events.parquet")
        dates = [events.time.max().floor("D") - pd.Timedelta(days=days * back) for back in range(windows, 0, -1)]
        question = {"tables": {"events": events}, "for_each": "events.user_id", "list": "events.item_id"}
        rows += [_row(name, events, dates, days, new, **question) for new in (False, True)]
    return table([f"MAP@{_K}", "Lists", "graphops", "Recent popularity", "Own history", "ALS"], rows)


def _recall(listed: pd.DataFrame, wanted: pd.DataFrame) -> float:
    """Return the mean over the sources of the share of their `wanted` pairs that are among the `listed` ones."""
    is_found = pd.MultiIndex.from_frame(wanted.astype(str)).isin(pd.MultiIndex.from_frame(listed.astype(str)))
    return float(pd.Series(is_found).groupby(wanted.iloc[:, 0].to_numpy()).mean().mean())


def _split_at(log: pd.DataFrame, at: float, until: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the events before `at`, and the pairs that their sources first have from then until `until`."""
    past = log[log.time < at]
    firsts = log.drop_duplicates(["src", "dst"])
    return past, firsts[firsts.time.between(at, until, "left") & firsts.src.isin(past.src)][["src", "dst"]]


def _recently_popular(past: pd.DataFrame, sources: pd.Series, share: float, k: int) -> pd.DataFrame:
    """Return each source's k targets that it has not had, by their counts in the latest `share` of the events."""
    popular = past.tail(int(share * len(past))).dst.value_counts().index
    had = past.groupby("src").dst.agg(set)
    pairs = [
        (source, target)
        for source in sources.unique()
        for target in [each for each in popular[: k + len(had[source])] if each not in had[source]][:k]
    ]
    return pd.DataFrame(pairs)


def first_contacts(shares: tuple[float, ...] = (0.8, 0.85, 0.9)) -> str:
    """List new contacts for the next week, from the bare log as of the time that `shares` of its events precede."""
    log = pd.read_parquet(graph_files("uci-messages")["edges"]).sort_values("time")
    rows = []
    for share in shares:
        at = log.time.quantile(share)
        past, wanted = _split_at(log, at, at + 7 * 86_400)
        dated = past.assign(time=pd.Timestamp("2004-04-15") + pd.to_timedelta(past.time, "s"))
        cutoff = str(pd.Timestamp("2004-04-15") + pd.Timedelta(seconds=int(at)))
        answer = ask({"log": dated}, "log.src", list="log.dst", within="7d", at=cutoff, k=_K, new=True)
        is_answered = pd.MultiIndex.from_frame(past[["dst", "src"]]).isin(
            pd.MultiIndex.from_frame(past[["src", "dst"]])
        )
        inbox = past[~is_answered].drop_duplicates(["src", "dst"], keep="last").groupby("dst").tail(_K)[["dst", "src"]]
        lists = answer.neighbours.to_pandas()[["id", "neighbour"]], inbox, _recently_popular(past, wanted.src, 0.1, _K)
        rows.append([f"{share:.0%}", wanted.src.nunique(), *(f"{_recall(each, wanted):.3f}" for each in lists)])
    return table([f"Recall@{_K}, as of", "Lists", "graphops", "The unanswered inbox", "Recent popularity"], rows)


def timed_retrieval() -> str:
    """List targets from the first nine tenths of an edge table, and look for the new pairs of the last tenth."""
    rows = []
    for name in at_hand(_LOGS):
        events = pd.read_parquet(GRAPH_FOLDERS[0] / name / "events.parquet")
        log = events.rename(columns={"user_id": "src", "item_id": "dst"}).sort_values("time")
        past, wanted = _split_at(log, log.time.quantile(0.9), log.time.max())
        graph = {"id_spaces": {"source": "user", "target": "item"}, "columns": {"time": "time"}}
        ranked = rank(past, graph=graph, metrics=["retrieval"], neighbours={"k": 20}, save="none")
        print(name, ranked.metrics["outputs"]["neighbours"]["statement"], file=sys.stderr, flush=True)
        recall = _recall(ranked.neighbours.to_pandas()[["id", "neighbour"]], wanted)
        popular = max(_recall(_recently_popular(past, wanted.src, share, 20), wanted) for share in (0.02, 0.1, 0.3))
        rows.append([name, f"{wanted.src.nunique():,}", f"{recall:.3f}", f"{popular:.3f}"])
    return table(["Recall@20", "Lists", "graphops", "Recent popularity, at its best window"], rows)


def _write_log(folder: Path, users: int) -> None:
    """Fifty events for each user and a tenth as many items, in tastes of a hundred items, over a year."""
    random, items = np.random.default_rng(0), users // 10
    for part in range(users // 20_000):
        who = random.integers(users, size=1_000_000)
        what = np.where(
            random.random(len(who)) < 0.7,
            who * 100 + 100 * random.random(len(who)) ** 2,
            items * random.random(len(who)) ** 4,
        )
        times = np.datetime64("2025-01-01", "s") + random.integers(365 * 86_400, size=len(who))
        pq.write_table(
            pa.table({"user_id": who, "item_id": what.astype(int) % items, "time": times}), folder / f"{part}.parquet"
        )


def list_scaling() -> str:
    rows = []
    for users in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            (events := Path(folder) / "events").mkdir()
            _write_log(events, users)
            job = {"graph": {"tables": {"events": {"path": str(events)}}}}
            job["question"] = {"for_each": "events.user_id", "list": "events.item_id", "within": "30d"}
            run = run_job(Path(folder), job, watch=True)
        rows.append(
            [
                f"{users:,}",
                f"{users // 10:,}",
                f"{50 * users:,}",
                f"{run.seconds:.0f} s",
                gib(run.memory),
                gib(run.disk),
            ]
        )
        print(rows[-1], file=sys.stderr, flush=True)
    return table(["Entities", "Items", "Events", "Whole job", "Memory, GiB", "Disk, GiB"], rows)


SECTIONS = {each.__name__: each for each in (lists, first_contacts, timed_retrieval, list_scaling)}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
