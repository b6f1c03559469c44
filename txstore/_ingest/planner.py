"""Works out a plan. It reads labels and changes nothing, and it goes on after a problem so that all are found.

The rules of the request give each array an intent. From there on, every kind of write takes the same way: the intent's
alignments make routes, what the routes overlap decides what is written or compared, and an encoding is chosen.
"""

from __future__ import annotations

from txstore._ingest.by_label import intents_by_label
from txstore._ingest.by_position import intents_by_position
from txstore._ingest.encodings import choose_encodings
from txstore._ingest.intent import Intent, Planning
from txstore._ingest.neighbours import check_groups
from txstore._ingest.nodes import plan_nodes
from txstore._ingest.plan import Plan
from txstore._ingest.routing import Routing
from txstore._ingest.runs import check_runs


def make_plan(planning: Planning) -> Plan:
    plan, request = planning.plan, planning.request
    for part in planning.parts:
        if part.problem:
            plan.blame(part, part.problem)
    intents: list[Intent] = []
    with plan.collecting():
        intents += (intents_by_label if request.is_by_label else intents_by_position)(planning)
    for intent in intents:
        with plan.collecting():
            target = Routing(planning, intent).target()
            plan.targets[target.path] = target
    if not plan.problems:
        with plan.collecting():
            check_runs(planning, intents)

    is_any_reshaped = any(each.old is None or each.old.shape != each.new.shape for each in plan.targets.values())
    plan.updates_groups = is_any_reshaped if request.is_by_label else request.mode != "r+"
    if not request.creates_all:
        check_groups(planning)
    choose_encodings(planning)
    with plan.collecting():
        plan_nodes(planning)
    return plan
