"""`tokenize_hf` against transformers' `AutoTokenizer`, and against a hub on this host."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

LENGTH = 24
TEXTS = [
    "Hello, World!",
    "",
    "Naïve CAFÉ 東京 🙂",
    "a <mask> b [MASK] c [SEP] </s> <eop>",
    "Covid19 covid19 <new> x <extra_id_3>",
    "unbelievably long " * 20 + "end",
]
PLAN = """version = 1
[stages]
rows = {{ op = "read", path = "rows.parquet" }}
made = {{ op = "transform", inputs = {{ rows = "rows", state = "state" }} }}
written = {{ op = "write", inputs.rows = "made", out = "tokens.parquet" }}
saved = {{ op = "write_state", inputs.state = "state", out = "new.json" }}
[stages.state]
op = "fit"
inputs.rows = "rows"
features.text = {{ transform = "tokenize_hf", max_seq_length = {length}, {model} }}
{more}
"""


def attempt(folder, model='model_folder = "model"', more="", **variables):
    pq.write_table(pa.table({"text": TEXTS}), folder / "rows.parquet")
    (folder / "plan.toml").write_text(PLAN.format(length=LENGTH, model=model, more=more))
    work = folder / f"work{len(list(folder.glob('work*')))}"
    words = [
        os.environ["SHUFFLE"],
        "run",
        "plan.toml",
        "--ranks=1",
        "--no-sync",
        "--work-dir",
        work,
    ]
    return subprocess.run(
        words, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )


def tokens(folder, *arguments, **variables):
    done = attempt(folder, *arguments, **variables)
    assert done.returncode == 0, done.stderr
    return pq.read_table(folder / "tokens.parquet").to_pydict()


def refusal(folder, *arguments, **variables):
    done = attempt(folder, *arguments, **variables)
    assert done.returncode == 3, done.stderr
    return done.stderr


def expected(model):
    """As gconstruct calls it."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    found = tokenizer(TEXTS, max_length=LENGTH, truncation=True, padding="max_length")
    return {"token_type_ids": np.zeros((len(TEXTS), LENGTH), int).tolist()} | dict(found)


def small_tokenizer(kind):
    if kind == "pieces":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        trainer = trainers.BpeTrainer
    specials = ["[UNK]", "<s>", "</s>", "<pad>", "<mask>"]
    texts = [*TEXTS, *map(str.lower, TEXTS), "naive cafe"]
    tokenizer.train_from_iterator(texts, trainer(special_tokens=specials, show_progress=False))
    ends = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s>:2 $A </s>", special_tokens=ends)
    return json.loads(tokenizer.to_str())


SMALL = {kind: small_tokenizer(kind) for kind in ("pieces", "bytes")}


def small_model(kind, name, tokenizer=(), files=(), **settings):
    return {
        "config.json": {"model_type": "bert", "hidden_size": 8},
        "tokenizer.json": SMALL[kind] | dict(tokenizer),
        "tokenizer_config.json": {"tokenizer_class": f"{name}TokenizerFast"} | settings,
    } | dict(files)


def save(folder, files):
    folder.mkdir(exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(json.dumps(value))
    return folder


BERTS = "Bert ConvBert DistilBert DPRContextEncoder DPRQuestionEncoder Electra LayoutLM Lxmert"
BERTS += " MobileBert MPNet SqueezeBert"
OTHERS = "Albert Bart BigBird Camembert Deberta DebertaV2 Gemma Longformer MT5 Qwen2 RemBert"
OTHERS += " Roberta T5 XLMRoberta XLNet"
PAD = {"pad_token": "<pad>"}
LEFT = {"direction": "Left", "pad_id": 3, "pad_type_id": 0, "pad_token": "<pad>"}
LEFT |= {"strategy": "BatchLongest", "pad_to_multiple_of": None}
CUT = {"direction": "Left", "max_length": 5, "strategy": "LongestFirst", "stride": 0}
NEXT = len(SMALL["pieces"]["model"]["vocab"])
ADDED = {"added_tokens.json": {"<new>": NEXT + 1, "covid19 ": NEXT}}
SPECIAL = {"pad_token": {"content": "</s>"}, "additional_special_tokens": ["<new>"]}
DECODER = {"4": {"content": "<mask>", "rstrip": True, "special": True, "normalized": False}}
DECODER |= {"9000": {"content": "<new>", "lstrip": True, "special": False, "normalized": True}}
MODELS = {
    **{name: small_model("pieces", name) for name in BERTS.split()},
    **{name: small_model("bytes", name) for name in OTHERS.split()},
    **{name: small_model("bytes", name, **PAD) for name in ("GPT2", "GPTNeoX", "Llama")},
    "model_type": small_model("pieces", "", files={"tokenizer_config.json": {}}),
    "cased": small_model("pieces", "Bert", do_lower_case=False),
    "accents": small_model("pieces", "Bert", strip_accents=False, tokenize_chinese_chars=False),
    "no accents": small_model("pieces", "Bert", do_lower_case=False, strip_accents=True),
    "plain": small_model("pieces", "PreTrained", do_lower_case=True, add_eos_token=True, **PAD),
    "prefix": small_model("bytes", "Roberta", add_prefix_space=True),
    "ends": small_model("bytes", "Llama", add_bos_token=False, add_eos_token=True, **PAD),
    "both ends": small_model("bytes", "Gemma", add_eos_token=True, padding_side="right"),
    "sides": small_model("bytes", "Roberta", padding_side="left", truncation_side="left"),
    "own sides": small_model("bytes", "PreTrained", {"padding": LEFT, "truncation": CUT}),
    "added": small_model("pieces", "Bert", files=ADDED),
    "special": small_model("bytes", "GPT2", files={"special_tokens_map.json": SPECIAL}),
    "decoder": small_model(
        "bytes", "Roberta", files=ADDED, added_tokens_decoder=DECODER, mask_token="<mask>"
    ),
    "inputs": small_model("pieces", "Bert", model_input_names=["input_ids", "attention_mask"]),
}


@pytest.mark.parametrize("case", MODELS)
def test_each_class_and_setting_gives_the_tokens_of_transformers(tmp_path, case):
    model = save(tmp_path / "model", MODELS[case])
    assert tokens(tmp_path) == expected(model)


@pytest.mark.parametrize(
    "model", ["distilbert/distilbert-base-uncased", "sentence-transformers/all-mpnet-base-v2"]
)
def test_published_models_give_the_tokens_of_transformers(tmp_path, model):
    found = tokens(tmp_path, f'bert_model = "{model}"', HF_HUB_CACHE=str(tmp_path / "cache"))
    assert found == expected(model)


@pytest.mark.parametrize(
    ("files", "word"),
    [
        (small_model("bytes", "MBart"), "MBartTokenizerFast"),
        (small_model("bytes", "T5", add_prefix_space=True), "`add_prefix_space`"),
        (small_model("bytes", "Roberta", split_special_tokens=True), "`split_special_tokens`"),
        (small_model("bytes", "GPT2"), "`pad_token`"),
    ],
)
def test_what_would_give_other_tokens_is_refused_by_name(tmp_path, files, word):
    save(tmp_path / "model", files)
    assert word in refusal(tmp_path)


def test_a_saved_state_refuses_a_folder_that_has_changed(tmp_path):
    save(tmp_path / "model", MODELS["Bert"])
    first = tokens(tmp_path)
    (tmp_path / "new.json").rename(tmp_path / "state.json")
    again = 'model_folder = "model"', 'saved = "state.json"'
    assert tokens(tmp_path, *again) == first
    save(tmp_path / "model", MODELS["cased"])
    assert "have changed" in refusal(tmp_path, *again)


OLD, NEW = "a" * 40, "b" * 40
NAME = 'bert_model = "some/model"'


class Hub(BaseHTTPRequestHandler):
    """Has two commits of one model. It answers with its `failures` first."""

    def do_GET(self):
        hub = self.server
        revision, file = self.path.removeprefix("/some/model/resolve/").split("/")
        hub.asked.append(file)
        commit = hub.main if revision == "main" else revision
        files = {OLD: MODELS["Bert"], NEW: MODELS["cased"]}[commit]
        status = hub.failures.pop(0) if hub.failures else 200 if file in files else 404
        body = json.dumps(files.get(file)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", commit)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.main, server.asked, server.failures = OLD, [], []
        server.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_TOKEN": "",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_saved_state_keeps_its_commit_when_main_moves(tmp_path, hub):
    old, new = (expected(save(tmp_path / name, MODELS[name])) for name in ("Bert", "cased"))
    assert tokens(tmp_path, NAME, **hub.variables) == old != new
    state = (tmp_path / "new.json").rename(tmp_path / "state.json")
    assert json.loads(state.read_text())["features"][0]["transform"]["revision"] == OLD
    hub.main = NEW
    assert tokens(tmp_path, NAME, **hub.variables) == new
    elsewhere = hub.variables | {"HF_HUB_CACHE": str(tmp_path / "empty")}
    assert tokens(tmp_path, NAME, 'saved = "state.json"', **elsewhere) == old


def test_a_busy_hub_is_asked_again_and_then_the_cache_serves(tmp_path, hub):
    offline = hub.variables | {"HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE" in refusal(tmp_path, NAME, **offline) and hub.asked == []
    hub.failures = [401]
    assert "401" in refusal(tmp_path, NAME, **hub.variables) and hub.asked == ["config.json"]
    hub.failures = [429, 503, 200, 429]
    first = tokens(tmp_path, NAME, **hub.variables)
    assert first == expected(save(tmp_path / "model", MODELS["Bert"])) and hub.failures == []

    hub.asked = []
    assert tokens(tmp_path, NAME, **offline) == first
    assert tokens(tmp_path, f'{NAME}, revision = "{OLD}"', **hub.variables) == first
    assert hub.asked == []
    for hub.failures in [], [429] * 99:
        assert tokens(tmp_path, NAME, **hub.variables) == first
    assert hub.asked == ["config.json"] * 2
    path = hf_hub_download(
        "some/model", "config.json", cache_dir=tmp_path / "cache", local_files_only=True
    )
    assert OLD in path


def test_offline_the_cache_of_transformers_serves(tmp_path, hub):
    model = "google-bert/bert-base-cased"
    wanted = expected(model)
    hf_hub_download(model, "config.json")
    variables = {"HF_ENDPOINT": hub.variables["HF_ENDPOINT"], "HF_HUB_OFFLINE": "1"}
    assert tokens(tmp_path, f'bert_model = "{model}"', **variables) == wanted and hub.asked == []
