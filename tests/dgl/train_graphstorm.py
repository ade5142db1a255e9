"""Trains a real GraphStorm model on partitions, on loopback and without ssh.

    train_graphstorm.py INDEX.json SETTINGS.yaml [--inference] [flags of GraphStorm's]

Each partition gets a server and a trainer. The last line is the test score at the best validation.
"""

import importlib
import json
import multiprocessing.connection
import os
import signal
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ.update(DGLBACKEND="pytorch", OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", USE_TF="0")

import torch
import yaml
from dgl.distributed import kvstore, rpc_client
from graphstorm import trainer
from graphstorm.config import get_argument_parser


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def train(module, flags, score):
    evaluators = []
    set_up = trainer.GSgnnTrainer.setup_evaluator

    def note(self, evaluator):
        evaluators.append(evaluator)
        set_up(self, evaluator)

    trainer.GSgnnTrainer.setup_evaluator = note
    # A server never returns from this.
    module.main(get_argument_parser().parse_args(flags))
    # The other trainers do not learn the scores of link prediction.
    for evaluator in evaluators if os.environ["RANK"] == "0" else ():
        (score.value,) = evaluator.best_test_score.values()


def work(role, part, parts, folder, module, flags, score):
    index, hosts = str(folder / str(part) / "index.json"), str(folder / "hosts")
    os.environ.update(DGL_ROLE=role, DGL_DIST_MODE="distributed", DGL_SERVER_ID=str(part))
    os.environ.update(DGL_NUM_SERVER="1", DGL_NUM_SAMPLER="0", DGL_NUM_CLIENT=str(parts))
    os.environ.update(DGL_CONF_PATH=index, DGL_IP_CONFIG=hosts, DGL_GRAPH_FORMAT="csc,coo")
    os.environ.update(RANK=str(part), WORLD_SIZE=str(parts))
    # DGL assumes a host for each partition, so their shared memory is kept apart here.
    allocate = kvstore.empty_shared_mem
    kvstore.empty_shared_mem = lambda name, *rest: allocate(f"{folder.name}_{part}{name}", *rest)
    rpc_client.get_local_machine_id = lambda _: part
    rpc_client.get_local_usable_addr = lambda _: f"127.0.0.1:{free_port()}"
    group = {"init_method": f"file://{folder}/group", "rank": part, "world_size": parts}
    torch.distributed.init_process_group = partial(torch.distributed.init_process_group, **group)
    torch.manual_seed(part)
    train(module, [*flags, "--part-config", index, "--ip-config", hosts], score)


def stage(index, folder):
    """Each partition sees the same files, under a graph name of its own."""
    meta = json.loads(index.read_text())
    parts = meta["num_parts"]
    (folder / "hosts").write_text("".join(f"127.0.0.1 {free_port()}\n" for _ in range(parts)))
    for part in range(parts):
        view = folder / str(part)
        view.mkdir()
        (view / "index.json").write_text(json.dumps(meta | {"graph_name": f"{folder.name}_{part}"}))
        for entry in index.resolve().parent.iterdir():
            (view / entry.name).symlink_to(entry)
    return parts


def main():
    index, settings, *flags = sys.argv[1:]
    predicts_links = "link_prediction" in yaml.safe_load(Path(settings).read_text())["gsf"]
    task = "lp" if predicts_links else "np"
    name = f"{task}_infer_gnn" if "--inference" in flags else f"gsgnn_{task}"
    flags = [flag for flag in flags if flag != "--inference"]
    module = importlib.import_module(f"graphstorm.run.gsgnn_{task}.{name}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    score = multiprocessing.Value("d", float("nan"))
    with tempfile.TemporaryDirectory(prefix="gs") as scratch:
        folder = Path(scratch)
        parts = stage(Path(index), folder)
        shared = parts, folder, module, ["--cf", settings, *flags], score
        process = partial(multiprocessing.get_context("fork").Process, target=work)
        roles = [(role, part) for role in ("server", "client") for part in range(parts)]
        jobs = [process(args=(*role, *shared)) for role in roles]
        try:
            for job in jobs:
                job.start()
            while any(j.is_alive() for j in jobs[parts:]) and not any(j.exitcode for j in jobs):
                multiprocessing.connection.wait([j.sentinel for j in jobs if j.is_alive()], 1)
            if any(job.exitcode for job in jobs):
                sys.exit("a server or a trainer failed")
        finally:
            for job in jobs:
                job.kill()
                job.join()
            for segment in Path("/dev/shm").glob(f"*{folder.name}_*"):
                segment.unlink()
    print(f"{score.value:.4f}")


if __name__ == "__main__":
    main()
