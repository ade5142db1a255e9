"""A small form of RelBench's baseline: its encoders, and two layers of GraphSAGE."""

import copy
import itertools

import torch
from relbench.modeling.nn import HeteroEncoder, HeteroGraphSAGE, HeteroTemporalEncoder
from sklearn.metrics import roc_auc_score
from torch_geometric import seed_everything

WIDTH = 32


class Model(torch.nn.Module):
    def __init__(self, columns, statistics, edge_types, entity):
        super().__init__()
        self.entity = entity
        sizes = {"channels": WIDTH, "num_layers": 2}
        self.rows = HeteroEncoder(WIDTH, columns, statistics, torch_frame_model_kwargs=sizes)
        self.ages = HeteroTemporalEncoder(list(columns), WIDTH)
        self.layers = HeteroGraphSAGE(list(columns), edge_types, WIDTH, aggr="sum")
        self.score = torch.nn.Linear(WIDTH, 1)

    def forward(self, batch):
        seed_time = batch[self.entity].seed_time
        ages = self.ages(seed_time, batch.time_dict, batch.batch_dict)
        rows = {name: row + ages.get(name, 0) for name, row in self.rows(batch.tf_dict).items()}
        rows = self.layers(rows, batch.edge_index_dict)[self.entity]
        return self.score(rows[: len(seed_time)]).flatten()


@torch.no_grad()
def auc(model, loader, labels):
    model.eval()
    return roc_auc_score(labels, torch.cat([model(batch) for batch in loader]))


def train(make_model, loaders, labels, epochs=3, steps=50):
    """Gives the test AUC of the epoch that validates best. Loaders and labels are by split."""
    seed_everything(0)
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    answers, best = torch.tensor(labels["train"]).float(), (0, model)
    for _ in range(epochs):
        model.train()
        for batch in itertools.islice(loaders["train"], steps):
            optimizer.zero_grad()
            wanted = answers[batch[model.entity].input_id]
            torch.nn.functional.binary_cross_entropy_with_logits(model(batch), wanted).backward()
            optimizer.step()
        score = auc(model, loaders["val"], labels["val"])
        if score > best[0]:
            best = score, copy.deepcopy(model)
    return auc(best[1], loaders["test"], labels["test"])
