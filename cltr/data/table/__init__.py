"""The click table reader. `reader.read_click_log` streams a table twice, and holds only compact arrays in memory.

1. Open: `paths` lists the shards, `files` opens each, and `input_table` scans them as a stream of `batch.RowBatch`.
2. Map columns: `roles` finds the session, item, position and click columns; `aggregated_rows` rejects count tables.
3. Features table, if given: `feature_table` reads it into memory, keyed by (query, item) or by item.
4. First pass: `sessions` counts each session's rows, while `schema_inference` types the feature columns.
5. Second pass: `impressions` scatters the rows into their sessions, and deduplicates their `candidate_values`.
6. Screen: `leakage_filter` drops the features that leak the click or the position.
7. Assemble: `variants` and `pools` give each session a candidate set; `assembly` builds `Candidates` and `ClickLog`.
Cells are parsed by `parsing`, `event_columns` and `timestamps`. Every dropped or changed row is counted in a note.
"""
