"""cleanlab on a backbone's features, and then the timm classifier without the labels that it doubts."""

import numpy as np
import timm
from cleanlab.filter import find_label_issues
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict

from peers import classifier, loops
from peers.loops import Job


def train(job: Job) -> None:
    records = loops.part(job, "train")
    encoder = loops.placed(job, timm.create_model(job.backbone, num_classes=0)).eval()
    features, labels = classifier.outputs(job, encoder, records).numpy(), np.array([each["label"] for each in records])
    likely = cross_val_predict(LogisticRegression(), features, labels, cv=KFold(5), method="predict_proba")
    doubted = find_label_issues(labels, likely, n_jobs=1)
    classifier.train(job, [record for record, is_doubted in zip(records, doubted, strict=True) if not is_doubted])
