"""Keep the ends of jobs in the record of their key, where they last for as long as the key does.

An id does not know its key, so its cluster's row is found by the schedd, the number and the mark.
Both functions block, and raise `KeyStoreError`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from .._daemons.worker.calling import ScheddRef
from .databases import Row, Session
from .store import KeyStore, mark_in_row

#: By cluster and proc, the facts of each job's end. They are stored as a JSON object.
Ends = dict[tuple[int, int], dict[str, Any]]

_CLUSTERS_AT_ONCE = 500


def read(store: KeyStore, schedd: ScheddRef, marks: dict[int, str]) -> Ends:
    """The recorded ends of all jobs of the clusters that have these numbers and marks."""
    select = (
        "SELECT proc, facts FROM condor_isolate_ends "
        "WHERE scope = ? AND key = ? AND cluster = ? AND digest = ?"
    )

    def read_all(session: Session) -> Ends:
        return {
            (cluster, proc): json.loads(facts)
            for cluster, primary_key in _rows_of(session, schedd, marks)
            for proc, facts in session.rows(select, primary_key)
        }

    return store.database.run(read_all)


def write(store: KeyStore, schedd: ScheddRef, marks: dict[int, str], ends: Ends) -> None:
    """Record the ends of jobs whose clusters this store has. Any other is passed over."""
    # A job that stays in the queue can be run again, so a later end replaces an earlier one.
    upsert = (
        "INSERT INTO condor_isolate_ends VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (scope, key, cluster, digest, proc) DO UPDATE SET facts = excluded.facts "
        "WHERE excluded.facts <> condor_isolate_ends.facts"
    )

    def write_all(session: Session) -> None:
        primary_keys = dict(_rows_of(session, schedd, marks))
        rows = [
            (*primary_keys[cluster], proc, json.dumps(facts))
            for (cluster, proc), facts in ends.items()
            if cluster in primary_keys
        ]
        session.change_each(upsert, sorted(rows))  # In one order, writers cannot deadlock.

    store.database.write(write_all, durable=False)


def _rows_of(
    session: Session, schedd: ScheddRef, marks: dict[int, str]
) -> Iterator[tuple[int, Row]]:
    """The number and the primary key of each of these clusters that the record has."""
    select = (
        "SELECT scope, key, cluster, digest, mark, identity, label "
        "FROM condor_isolate_clusters JOIN condor_isolate_scopes ON id = scope "
        "WHERE schedd IN (?, ?) AND cluster IN ({}) ORDER BY digest"
    )
    names = [schedd.own_name.lower(), str(schedd.name).lower()]
    numbers = list(marks)
    for start in range(0, len(numbers), _CLUSTERS_AT_ONCE):
        some = numbers[start : start + _CLUSTERS_AT_ONCE]
        rows = session.rows(select.format(", ".join("?" * len(some))), [*names, *some])
        for scope, key, cluster, digest, mark, user, label in rows:
            if mark_in_row(mark, user, key, label) == marks[cluster]:
                yield cluster, (scope, key, cluster, digest)
