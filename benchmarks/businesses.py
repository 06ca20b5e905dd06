"""Three generators of databases, each of which knows every entity's true chance of an event in the next window.

Each one simulates hidden states day by day. From the day of the export it goes on with many futures, so that a score
against them has next to no sampling error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

EXPORT = 420  # the first day that is not in the tables
HORIZON = EXPORT + 45  # The simulation ends here.
_FUTURES = 40
_ENTITIES = (2000, 3000)  # The sampling error of a stated ROC AUC is then about .01.
_FIRST_DAY = pd.Timestamp("2024-07-01")  # a Monday

Tables = dict[str, pd.DataFrame]
# From the hidden states and the day: the next states, and the chance of a row in the target and in the side table.
Step = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray, np.ndarray]]


def time_of(days: object) -> pd.Timestamp:
    return _FIRST_DAY + pd.to_timedelta(days, "D").round("s")


def day_of(time: pd.Timestamp) -> float:
    return (time - _FIRST_DAY) / pd.Timedelta(days=1)


@dataclass(frozen=True)
class Business:
    """A database as exported, its question, and the truth.

    Attributes:
        tables: The entities, the target table and a side table, in that order, and then any others.
        key: The column that names an entity in the first three tables. Its values are the entities' row numbers.
        time: The column that holds the time in the target and in the side table.
        amount: A numeric column of the target table.
        statistic: "any" or "none".
        window: The length of the question's window, in days.
        chances: For each day, the chance of a target row, with shape (futures, entities). The past has one future.
    """

    tables: Tables
    key: str
    time: str
    amount: str
    statistic: str
    window: int
    chances: list[np.ndarray]

    @property
    def entities(self) -> str:
        return next(iter(self.tables))

    @property
    def target(self) -> str:
        return list(self.tables)[1]

    @property
    def side(self) -> str:
        return list(self.tables)[2]

    def chance_of_yes(self, day: int) -> np.ndarray:
        """Return each entity's true chance that the answer is yes, for the window that begins on that day."""
        none = np.ones((_FUTURES, len(self.tables[self.entities])))
        for chance in self.chances[day : day + self.window]:
            none *= 1 - chance
        return none.mean(axis=0) if self.statistic == "none" else 1 - none.mean(axis=0)


def _simulate(random: np.random.Generator, states: np.ndarray, step: Step) -> tuple[list[np.ndarray], ...]:
    """Return the target's chances on each day, and the days and entities of the target's and the side table's rows."""
    states = states[None]
    chances = []
    side_chances = []
    for day in range(HORIZON):
        if day == EXPORT:
            states = states.repeat(_FUTURES, axis=0)
        states, chance, side_chance = step(states, day)
        chances.append(chance.clip(0, 0.95))
        side_chances.append(side_chance[:1])
    past = (np.concatenate(each[:EXPORT]) for each in (chances, side_chances))
    return chances, *(list(np.nonzero(random.random(each.shape) < each)) for each in past)


def _rows(
    random: np.random.Generator, rows: list[np.ndarray], id: str, key: str, time: str, hours: int
) -> pd.DataFrame:
    """Return a table of events in order of time, spread over the first `hours` of their days."""
    days, entities = rows
    times = time_of(days + random.random(len(days)) * hours / 24.001)
    found = pd.DataFrame({key: entities, time: times.as_unit("us")}).sort_values(time, ignore_index=True)
    return found.rename_axis(id).reset_index()


def shop(random: np.random.Generator) -> Business:
    """Customers join, buy at their own steady rate, and leave for good. Their table has no time."""
    count = int(random.integers(*_ENTITIES))
    appetite = random.normal(size=count)
    rate = random.uniform(6, 20) / 365 * np.exp(random.uniform(0.3, 1) * appetite)
    joins = random.uniform(-600, EXPORT, count)
    hazard = 1 / random.choice([500, 4000])

    def step(is_here: np.ndarray, day: int) -> tuple[np.ndarray, ...]:
        is_here = is_here & (random.random(is_here.shape) > hazard * (day > joins))
        chance = is_here * (day > joins) * rate * (1.3 if day % 7 > 4 else 0.88)
        return is_here, chance, 0.8 * chance

    chances, bought, visited = _simulate(random, np.ones(count, bool), step)
    customers = pd.DataFrame({"customer_id": range(count), "region": random.choice(list("NESW"), count)})
    customers["household_size"] = appetite + random.choice([0.3, 1, 2]) * random.normal(size=count)  # an honest cause
    orders = _rows(random, bought, "order_id", "customer_id", "created_at", hours=24)
    orders["price"] = random.gamma(2, 10, len(orders)).round(2)
    visits = _rows(random, visited, "visit_id", "customer_id", "created_at", hours=24)
    tables = {"customers": customers, "orders": orders, "visits": visits}
    return Business(tables, "customer_id", "created_at", "price", "none", 30, chances)


def clinic(random: np.random.Generator) -> Business:
    """Patients are due at their own regular intervals, and often call beforehand. Times are dates, on weekdays only."""
    count = int(random.integers(*_ENTITIES))
    age = random.uniform(18, 90, count)
    is_chronic = random.random(count) < age / 150
    interval = random.uniform(50, 110) * np.exp(0.4 * random.normal(size=count) - random.uniform(0.2, 0.8) * is_chronic)
    attends = random.beta(5, 2, count)
    irregularity = random.uniform(0.2, 0.6)

    def step(due: np.ndarray, day: int) -> tuple[np.ndarray, ...]:
        is_open = day % 7 < 5
        is_due = is_open & (due <= day)
        calls = is_open * (0.002 + 0.03 * (due - day < 21))
        wait = interval * np.exp(irregularity * random.normal(size=due.shape))
        return np.where(is_due, day + wait, due), is_due * attends, calls

    chances, seen, called = _simulate(random, interval * random.random(count), step)
    patients = pd.DataFrame({"patient_id": range(count), "birth_year": (2025 - age).astype(int)})
    patients["condition"] = np.where(is_chronic, "chronic", "none")  # an honest cause
    appointments = _rows(random, seen, "appointment_id", "patient_id", "date", hours=0)
    appointments["fee"] = random.choice([40.0, 65.0, 120.0], len(appointments))
    calls = _rows(random, called, "call_id", "patient_id", "date", hours=0)
    tables = {"patients": patients, "appointments": appointments, "calls": calls}
    return Business(tables, "patient_id", "date", "fee", "any", 28, chances)


def game(random: np.random.Generator) -> Business:
    """Players play in bursts, and pay only during one. Sessions lead payments, so a late feed costs much."""
    count = int(random.integers(*_ENTITIES))
    signs_up = random.uniform(-300, EXPORT - 1, count)
    device = random.integers(3, size=count)
    generosity = random.uniform(0.03, 0.08) * np.exp(0.6 * random.normal(size=count) + 0.4 * (device - 1))
    stops = 1 / random.uniform(15, 50)
    resumes = stops * random.gamma(2, 0.2, count)

    def step(is_keen: np.ndarray, day: int) -> tuple[np.ndarray, ...]:
        is_keen = is_keen ^ (random.random(is_keen.shape) < np.where(is_keen, stops, resumes))
        is_playing = is_keen * (day > signs_up)
        return is_keen, is_playing * generosity, is_playing * 0.12

    chances, paid, played = _simulate(random, random.random(count) < resumes / (resumes + stops), step)
    players = pd.DataFrame({"player_id": range(count), "signed_up_at": time_of(signs_up).as_unit("us")})
    players["device"] = np.array(["web", "android", "ios"])[device]  # an honest cause
    payments = _rows(random, paid, "payment_id", "player_id", "time", hours=24)
    payments["amount"] = random.choice([0.99, 4.99, 19.99], len(payments), p=[0.6, 0.3, 0.1])
    sessions = _rows(random, played, "session_id", "player_id", "time", hours=24)
    tables = {"players": players, "payments": payments, "sessions": sessions}
    return Business(tables, "player_id", "time", "amount", "any", 14, chances)


GENERATORS = (shop, clinic, game)
