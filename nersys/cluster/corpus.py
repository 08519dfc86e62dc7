"""Ray Data de-duplicates, tokenises and shards a corpus."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa

from nersys.cluster.resources import ONE_CPU, wait_for_node
from nersys.cluster.runtime import quieten
from nersys.data.tokenizer import Tokenizer
from nersys.storage import Folder


def _with_shard(table: pa.Table, shards: int) -> pa.Table:
    return table.append_column("shard", pa.array(table["hash"].to_numpy() % shards))


def write_shard(table: pa.Table, tokenizer: Tokenizer, out: Folder) -> pa.Table:
    """Keep one of each title, whichever way Ray ordered its copies, and store it with its token ids."""
    name = f"{table['shard'][0].as_py():05d}.parquet"
    texts = table.group_by("hash").aggregate([("text", "min")]).sort_by("hash")["text_min"]
    tokens = tokenizer.encode(texts.to_pylist())
    offsets = np.append(tokens.starts, len(tokens.ids)).astype(np.int32)
    out.write_table(
        name, pa.table({"text": texts, "ids": pa.ListArray.from_arrays(offsets, tokens.ids.astype(np.int32))})
    )
    return pa.table({"name": [name], "titles": [len(texts)]})


def build_corpus(raw: Folder, titles: int, shard_titles: int, tokenizer: Tokenizer, out: Folder) -> dict[str, int]:
    """Shard the Parquet files of `text` and `hash` in `raw`. Copies of a title share a hash, and so a shard."""
    if titles <= shard_titles:  # Ray Data takes many seconds to start, and one shard leaves it nothing to share out
        table = write_shard(_with_shard(pa.concat_tables(map(raw.read_table, raw.names())), 1), tokenizer, out)
        return {row["name"]: row["titles"] for row in table.to_pylist()}
    import ray.data

    quieten()
    wait_for_node(ONE_CPU)
    dataset = ray.data.read_parquet([raw.file(name) for name in raw.names()], filesystem=raw.fs)
    # The default shuffle keeps aggregator actors alive, which can take every CPU of a small machine.
    dataset.context.shuffle_strategy = ray.data.context.ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    written = (
        dataset.map_batches(partial(_with_shard, shards=-(-titles // shard_titles)), batch_format="pyarrow")
        .groupby("shard")
        .map_groups(write_shard, fn_args=(tokenizer, out), batch_format="pyarrow")
    )
    return dict(sorted((row["name"], int(row["titles"])) for row in written.take_all()))
