"""One probe for every embedding, from scikit-learn, so that it shares no code with the product's own."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score


def score(output: np.ndarray, labels: np.ndarray) -> float:
    """Accuracy; ROC AUC for two classes; for several labels, micro-F1 of each node's top k, with k its true count."""
    if labels.ndim == 2:
        places = np.argsort(np.argsort(-output, axis=1), axis=1)
        return float(labels[places < labels.sum(axis=1, keepdims=True)].sum() / labels.sum())
    if output.shape[1] == 2:
        return float(roc_auc_score(labels, output[:, 1] - output[:, 0]))
    return float((output.argmax(axis=1) == labels).mean())


def ridge(h: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> float:
    y = np.eye(labels.max() + 1)[labels[train]] if labels.ndim == 1 else labels[train]
    x = h / np.sqrt(h[train].var(axis=0).sum())
    model = RidgeCV(np.geomspace(0.01, 1000, 11)).fit(x[train].astype(np.float64), y)
    return score(model.predict(x[test]), labels[test])
