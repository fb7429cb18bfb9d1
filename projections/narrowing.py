"""The tables, as if the ledger had only some trees."""

import json
from collections.abc import Iterable

from sqlite_utils import Database

_TABLES = """
    SELECT name, EXISTS (SELECT 1 FROM pragma_table_info(main.name) WHERE name = 'tree') AND type = 'table'
    FROM sqlite_master AS main WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%'"""


def narrow_to(db: Database, trees: Iterable[str]) -> None:
    """For the rest of this connection. A temporary view hides each table, so no query can forget to filter.

    Whatever does not say which tree a row belongs to, such as the changes to caps and tokens, appears empty.
    """
    tables = db.execute(_TABLES).fetchall()
    db.execute("CREATE TEMP TABLE _shown (tree TEXT PRIMARY KEY) WITHOUT ROWID")
    db.execute("INSERT INTO _shown SELECT value FROM json_each(?)", [json.dumps(list(trees))])
    for name, is_by_tree in tables:
        shown = "tree IN _shown" if is_by_tree else "FALSE"
        db.execute(f"CREATE TEMP VIEW [{name}] AS SELECT * FROM main.[{name}] WHERE {shown}")
