"""`shuffle construct` against GraphStorm's own gconstruct, on the same configurations."""

import json

import dgl
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from constructed import assert_alike, assert_same_files, load, ours, theirs
from transformers import AutoConfig, AutoTokenizer

MASKS = "train_mask", "val_mask", "test_mask"
STATE = "data_transform_new.json"
STATISTICS = "node_label_stats.json", "edge_label_stats.json"
PARQUET = {"name": "parquet"}
USERS, ITEMS, BUYS = 120, 50, 600


def feature(column, name, transform=None, out_dtype=None, **options):
    entry = {"feature_col": column, "feature_name": name}
    entry |= {"transform": {"name": transform, **options}} if transform else options
    return entry | ({"out_dtype": out_dtype} if out_dtype else {})


def save(folder, name, columns, files=1):
    """In files whose order as strings is not their natural one."""
    table = pa.table(columns)
    (folder / name).mkdir()
    step = -(-len(table) // files)
    for at in range(files):
        pq.write_table(table.slice(at * step, step), folder / name / f"{9 + at}.parquet", 40)


def configure(folder, nodes, edges, name="config.json"):
    config = {"version": "gconstruct-v0.1", "nodes": nodes, "edges": edges}
    (folder / name).write_text(json.dumps(config, indent=2))


def node_block(node_type, files, **more):
    return {"node_type": node_type, "node_id_col": "id", "format": PARQUET, "files": files} | more


def edge_block(relation, files, **more):
    ends = {"source_id_col": "src", "dest_id_col": "dst"}
    return {"relation": relation.split(":"), "format": PARQUET, "files": files} | ends | more


def shop(folder, seed=0):
    rng = np.random.default_rng(seed)
    users = [f"user-{n}" for n in rng.permutation(USERS)]
    items = rng.permutation(ITEMS) * 7 + 1000
    some = lambda values: [None if rng.random() < 0.1 else value for value in values]  # noqa: E731
    user_columns = {
        "id": users,
        "age": rng.integers(10, 100, USERS),
        "tenths": rng.integers(0, 11, USERS) / 10,
        "spend": rng.lognormal(3, 1, USERS).astype(np.float32),
        "score": rng.normal(0, 1, USERS),
        "vector": list(rng.normal(1, 2, (USERS, 5)).astype(np.float32)),
        "spelt": [";".join(map(str, row)) for row in rng.random((USERS, 4))],
        "country": some(rng.choice(["de", "Fr", "é", "10", "2", ""], USERS).tolist()),
        "stars": rng.integers(1, 12, USERS),
        "size": some(rng.choice([1.0, 2.5, 1e-5], USERS).tolist()),
        "member": rng.random(USERS) < 0.5,
    }
    save(folder, "users", user_columns, 3)
    item_columns = {
        "id": items,
        "kind": some(rng.integers(0, 4, ITEMS).tolist()),
        "tags": list(rng.integers(0, 2, (ITEMS, 3))),
        "price": rng.random(ITEMS).astype(np.float32),
    }
    save(folder, "items", item_columns)
    sources = rng.choice([*users, "stranger"], BUYS)
    buys = {
        "src": sources,
        "dst": rng.choice(items, BUYS),
        "rating": rng.random(BUYS).astype(np.float32),
        "returned": rng.integers(0, 3, BUYS),
    }
    save(folder, "buys", buys, 2)
    negatives = [rng.choice([*items, 5], rng.integers(1, 5)) for _ in range(200)]
    views = {
        "src": rng.choice(users, 200),
        "dst": rng.choice(items, 200),
        "listed": negatives,
        "joined": [",".join(map(str, row)) for row in negatives],
    }
    save(folder, "views", views)
    shops = rng.choice(["b", "a", "Z", "10", "9"], ITEMS)
    save(folder, "sold", {"src": shops, "dst": items, "shelf": rng.integers(0, 12, ITEMS)})

    (folder / "train.json").write_text("".join(f'"{user}"\n' for user in users[:60] + ["nobody"]))
    pq.write_table(pa.table({"who": users[60:90]}), folder / "valid.parquet")
    pairs = list(zip(buys["src"].tolist(), buys["dst"].tolist(), strict=True))
    (folder / "pairs.json").write_text("".join(json.dumps(pair) + "\n" for pair in pairs[:300]))
    tested = [
        dict(zip("ab", pair, strict=True)) for pair in pairs[300:400] if pair not in pairs[:300]
    ]
    pq.write_table(pa.Table.from_pylist(tested), folder / "t.parquet")


def configure_shop(folder):
    user_features = [
        {"feature_col": "vector"},
        feature("vector", "start", truncate_dim=2),
        feature("spelt", "parsed", "no-op", separator=";", truncate_dim=3, out_dtype="float64"),
        feature("age", "whole", out_dtype="int8"),
        feature(["age", "spend", "vector"], "together", out_dtype="float16"),
        feature("spend", "scaled", "max_min_norm"),
        feature("vector", "bounded", "max_min_norm", max_bound=3, min_bound=-1),
        feature(["age", "spend"], "given", "max_min_norm", max_val=50, min_val=20),
        feature("spend", "share", "standard"),
        feature("vector", "shares", "standard"),
        feature(["age", "spend"], "given_share", "standard", sum=40),
        feature("score", "gauss", "rank_gauss"),
        feature("vector", "gausses", "rank_gauss", epsilon=0.01, out_dtype="float16"),
        feature("age", "tied", "rank_gauss", uniquify=True),
        feature("vector", "distinct", "rank_gauss", uniquify=True),
        feature("age", "decade", "bucket_numerical", bucket_cnt=7, range=[90, 20]),
        feature("tenths", "on_edges", "bucket_numerical", bucket_cnt=10, range=[0, 1]),
        feature(
            ["age", "spend"],
            "windows",
            "bucket_numerical",
            bucket_cnt=5,
            range=[15, 60],
            slide_window_size=10,
        ),
        *(feature(name, name, "to_categorical") for name in ("country", "stars", "size", "member")),
        feature("country", "chosen", "to_categorical", mapping={"é": 0, "de": 1}),
    ]
    listed = {"train": "train.json", "valid": "valid.parquet", "column": ["who"]}
    user_label = {
        "label_col": "age",
        "task_type": "classification",
        "label_stats_type": "frequency_cnt",
        "custom_split_filenames": listed,
        "mask_field_names": ["a", "b", "c"],
    }
    item_labels = [
        {"label_col": "kind", "task_type": "classification", "split_pct": [0.5, 0.2, 0.1]},
        {"label_col": "tags", "task_type": "classification", "split_pct": [0, 0, 0]}
        | {"mask_field_names": ["x", "y", "z"]},
        {"label_col": "price", "task_type": "regression"}
        | {"mask_field_names": [f"price_{mask}" for mask in MASKS]},
    ]
    pairs = {"train": "pairs.json", "test": ["t.parquet"], "column": ["a", "b"]}
    buys = edge_block(
        "user:buys:item",
        ["buys/9.parquet", "buys/10.parquet"],
        features=[
            feature("rating", "scaled", "max_min_norm"),
            feature("rating", "g", "rank_gauss"),
        ],
        labels=[
            {"label_col": "returned", "task_type": "regression", "custom_split_filenames": pairs}
        ],
    )
    views = edge_block(
        "user:views:item",
        "views",
        features=[
            feature("listed", "listed", "edge_dst_hard_negative"),
            feature("joined", "joined", "edge_dst_hard_negative", separator=","),
        ],
        labels=[{"task_type": "link_prediction", "split_pct": [0.7, 0.1, 0.2]}],
    )
    nodes = [
        node_block("user", "users/*.parquet", features=user_features, labels=[user_label]),
        node_block("item", "items", labels=item_labels),
    ]
    counted = {"task_type": "classification", "label_stats_type": "frequency_cnt"}
    shelf = counted | {"label_col": "shelf", "split_pct": [1, 0, 0]}
    configure(folder, nodes, [buys, edge_block("shop:sells:item", "sold", labels=[shelf]), views])


def test_every_transform_label_and_split_agrees_and_the_saved_state_serves_new_data(tmp_path):
    shop(tmp_path)
    configure_shop(tmp_path)
    more = "--num-parts 3 --add-reverse-edges --skip-nonexist-edges --output-format DistDGL DGL"
    negatives = "listed", "joined"
    found, expected = ours(tmp_path, more), theirs(tmp_path, more)
    graph = load(found, negatives)
    assert_alike(graph, load(expected, negatives), MASKS)
    assert_same_files(found, expected, STATE, *STATISTICS)
    for relation, reverse in (
        ("user:buys:item", "item:buys-rev:user"),
        ("user:views:item", "item:views-rev:user"),
    ):
        shared = {key: rows for key, rows in graph.data.items() if key.startswith(reverse)}
        assert sorted(shared) == sorted(f"{reverse}/{mask}" for mask in MASKS)
        for mask in MASKS:
            np.testing.assert_array_equal(
                shared[f"{reverse}/{mask}"], graph.data[f"{relation}/{mask}"]
            )
    in_a_mask = sum(graph.data[f"item/{mask}"] for mask in MASKS)
    assert in_a_mask.max() == 1 and graph.data["item/kind"][in_a_mask == 1].min() == 0

    (whole,), (reference,) = (dgl.load_graphs(str(out / "g.dgl"))[0] for out in (found, expected))
    assert whole.canonical_etypes == reference.canonical_etypes
    for relation in reference.canonical_etypes:
        assert torch.equal(*(torch.stack(g.edges(etype=relation)) for g in (whole, reference)))
    for key, rows in graph.data.items():
        subject, name = key.split("/")
        view = whole.edges[tuple(subject.split(":"))] if ":" in subject else whole.nodes[subject]
        np.testing.assert_array_equal(view.data[name], rows, key)

    # Each applies the other's state to next month's tables.
    # gconstruct has none for `rank_gauss`.
    for out in found, expected:
        state = json.loads((out / STATE).read_text())
        for block in state["nodes"] + state["edges"]:
            for entry in block.get("features", [])[:]:
                if entry.get("transform", {}).get("name") == "rank_gauss":
                    block["features"].remove(entry)
        (out / STATE).write_text(json.dumps(state))
    later = tmp_path / "later"
    later.mkdir()
    shop(later, seed=1)
    more = "--num-parts 2 --skip-nonexist-edges"
    # Both states say that there are reverse edges, which gconstruct must be told again.
    again = (
        ours(later, more, config=expected / STATE),
        theirs(later, f"{more} --add-reverse-edges", config=found / STATE),
    )
    assert_alike(*(load(out, negatives) for out in again), MASKS)
    assert_same_files(*again, STATE)


def test_rows_in_the_partitions_order_go_back_under_the_tables_ids(tmp_path, run):
    shop(tmp_path)
    nodes = [node_block("user", "users/*.parquet", features=[{"feature_col": "vector"}])]
    configure(tmp_path, nodes, [edge_block("user:views:item", "views")])
    out = ours(tmp_path, "--num-parts 3")
    for part in range(3):
        features = dgl.data.load_tensors(str(out / f"part{part}/node_feat.dgl"))
        np.save(tmp_path / f"rows{part}.npy", features["user/vector"].numpy())
    settings = {"partitions": out / "g.json", "rows": "rows*.npy", "type": "user", "keyed": "true"}
    run("restore-order.toml", **settings, out="back.parquet")
    back, users = (pq.read_table(tmp_path / name).to_pydict() for name in ("back.parquet", "users"))
    assert dict(zip(*back.values(), strict=True)) == dict(
        zip(users["id"], users["vector"], strict=True)
    )


def test_one_type_in_text_and_hdf5_becomes_a_homogeneous_graph(tmp_path):
    rng, count = np.random.default_rng(2), 300
    ids = rng.permutation(count) * 3
    papers = {
        "id": ids,
        "year": rng.integers(1990, 2020, count),
        "venue": rng.choice(["a;b", "kdd", None], count),
        "rank": pd.array(rng.choice([1, 2, 10, None], count), "Int64"),
        "label": rng.choice([0, 1, 2, np.nan], count),
    }
    pd.DataFrame(papers).to_csv(tmp_path / "papers.csv", sep=";", index=False)
    with (tmp_path / "more.json").open("w") as lines:
        for _ in ids:
            words = ",".join(rng.choice(["x", "y", " z"], rng.integers(1, 4)))
            row = {"ragged": rng.random(rng.integers(1, 5)).tolist(), "words": words}
            print(json.dumps(row), file=lines)
    with h5py.File(tmp_path / "arrays.h5", "w") as arrays:
        arrays["plain"] = rng.random((count, 6), np.float32)
        arrays["cube"] = rng.random((count, 2, 3)).astype(">f8")
        arrays["half"] = rng.random((count, 2)).astype(np.float16)
        packed = rng.integers(-9, 9, (count, 7), np.int16)
        arrays.create_dataset(
            "packed", data=packed, chunks=(32, 4), compression="gzip", shuffle=True
        )
    cites = {"src": rng.choice(ids, 900), "dst": rng.choice(ids, 900), "w": rng.random(900)}
    pd.DataFrame(cites).to_csv(tmp_path / "cites.csv", index=False)

    def beside(name, files, *features):
        return {
            "node_type": "paper",
            "format": {"name": name},
            "files": files,
            "features": features,
        }

    nodes = [
        beside("hdf5", "arrays.h5", *(feature(n, n) for n in ("plain", "cube", "half", "packed"))),
        node_block(
            "paper",
            "papers.csv",
            format={"name": "csv", "separator": ";"},
            features=[
                feature("year", "year", "max_min_norm"),
                feature("venue", "venue", "to_categorical"),
                feature("rank", "rank", "to_categorical"),
            ],
            labels=[{"label_col": "label", "task_type": "classification"}],
        ),
        beside(
            "json",
            "more.json",
            feature("ragged", "ragged", pad=True),
            feature("words", "words", "to_categorical", separator=","),
        ),
    ]
    cites = edge_block(
        "paper:cites:paper",
        "cites.csv",
        format={"name": "csv"},
        features=[feature("w", "w")],
        labels=[{"task_type": "link_prediction"}],
    )
    configure(tmp_path, nodes, [cites])
    more = "--num-parts 2 --add-reverse-edges"
    found, expected = ours(tmp_path, more), theirs(tmp_path, more)
    graph, reference = load(found), load(expected)
    for key in (f"_N:_E:_N/{mask}" for mask in MASKS):
        forward, backward = graph.data[key].reshape(2, -1)
        np.testing.assert_array_equal(forward, backward)
        reference.data[key] = np.tile(reference.data[key][:900], 2)
    assert_alike(graph, reference, MASKS)
    assert_same_files(found, expected, STATE, *STATISTICS)

    # DGL 2.5 refuses a partition that has the files of both formats.
    ours(tmp_path, more + " --use-graphbolt true")
    assert not list(found.glob("part*/graph.dgl"))
    fused = dgl.distributed.load_partition(str(found / "g.json"), 1, use_graphbolt=True)[0]
    start, end = graph.index["edge_map"]["_N:_E:_N"][1]
    assert fused.total_num_edges == end - start


def test_ids_in_hdf5_may_be_strings_and_nodes_that_edges_imply_ascend_as_numbers(tmp_path):
    names = [f"näme-{n}" for n in range(40)]
    with h5py.File(tmp_path / "people.h5", "w") as arrays:
        arrays["id"] = names
        arrays["code"] = np.array([b"ab", b"c"] * 20)
        arrays["flag"] = np.arange(40) % 3 == 0
    lines = [f"{name},{n * 37 % 23}\n" for n, name in enumerate(names)]
    (tmp_path / "likes.csv").write_text("src,dst\n" + "".join(lines))
    features = [feature("code", "code", "to_categorical"), feature("flag", "flag")]
    people = node_block("person", "people.h5", format={"name": "hdf5"}, features=features)
    likes = edge_block("person:likes:thing", "likes.csv", format={"name": "csv"})
    configure(tmp_path, [people], [likes])
    graph = load(ours(tmp_path))
    assert graph.raw_ids == {"person": names, "thing": list(range(23))}
    assert graph.ends["person:likes:thing"].tolist() == [[n, n * 37 % 23] for n in range(40)]
    assert graph.data["person/code"].tolist() == [[1, 0], [0, 1]] * 20
    assert graph.data["person/flag"][:, 0].tolist() == [n % 3 == 0 for n in range(40)]


@pytest.mark.parametrize(
    "model", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small"]
)
def test_tokens_are_those_of_transformers(tmp_path, model):
    texts = ["Hello, World!", "", "naïve café 東京 🙂", "a [SEP] b </s>", "unbelievably long " * 20]
    save(tmp_path, "pages", {"id": list("abcde"), "text": texts})
    save(tmp_path, "links", {"src": list("abcde"), "dst": list("bcdea")})
    if "roberta" in model:
        for loader in AutoTokenizer, AutoConfig:
            loader.from_pretrained(model).save_pretrained(tmp_path / "model")
        model = "model"
    text = feature("text", "text", "tokenize_hf", bert_model=model, max_seq_length=16)
    configure(
        tmp_path,
        [node_block("page", "pages", features=[text])],
        [edge_block("page:to:page", "links")],
    )
    found, expected = ours(tmp_path), theirs(tmp_path)
    assert_alike(load(found), load(expected))
    assert_same_files(found, expected, STATE)


def test_gsprocessings_dialect_agrees_where_gconstruct_converts_it_rightly(tmp_path):
    shop(tmp_path)

    def entry(column, name, transformation, **kwargs):
        stated = {"name": transformation, "kwargs": kwargs}
        return {"column": column, "name": name, "transformation": stated}

    features = [
        {"column": "vector"},
        entry("spend", "scaled", "numerical", normalizer="min-max", imputer="none"),
        entry("spend", "share", "numerical", normalizer="standard"),
        entry("score", "gauss", "numerical", normalizer="rank-gauss"),
        entry("age", "age", "bucket_numerical", bucket_cnt=4, range=[0, 80], slide_window_size=5),
        entry("country", "country", "categorical"),
        entry("spelt", "parsed", "no-op", separator=";", truncate_dim=2),
    ]
    rate = {"train": 0.5, "val": 0.25, "test": 0.25}
    label = {"column": "kind", "type": "classification", "split_rate": rate}
    data = lambda files: {"data": {"format": "parquet", "files": [files]}}  # noqa: E731
    nodes = [
        data("users/") | {"type": "user", "column": "id", "features": features},
        data("items/") | {"type": "item", "column": "id", "labels": [label]},
    ]
    views = data("views/") | {
        "source": {"column": "src", "type": "user"},
        "relation": {"type": "views"},
        "dest": {"column": "dst", "type": "item"},
        "features": [entry("joined", "joined", "edge_dst_hard_negative", separator=",")],
    }
    config = {"version": "gsprocessing-v1.0", "graph": {"nodes": nodes, "edges": [views]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    outputs = ours(tmp_path, "--num-parts 2"), theirs(tmp_path, "--num-parts 2")
    assert_alike(*(load(out, ["joined"]) for out in outputs), MASKS)
