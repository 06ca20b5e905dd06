"""Each metric's title, and what it means to someone who has not read the papers."""

METRICS = {
    "gain": (
        "Gain",
        "How much better the true labels can be read from the vectors than shuffled labels. Noise scores 0 "
        "and a perfect embedding 1.",
    ),
    "reconstruction_auc": (
        "Reconstruction",
        "How often a linked pair of nodes looks more alike than an unlinked pair. Chance is 0.5. The "
        "embedding has seen these edges.",
    ),
    "link_auc": (
        "Held-out links",
        "How often a hidden edge looks more alike than an unlinked pair, which tests predicting new links. "
        "Chance is 0.5.",
    ),
    "accuracy": (
        "Probe accuracy",
        "How well a small trained model predicts unseen labels: accuracy, or micro-F1 for several labels, or "
        "R² for quantities.",
    ),
    "modularity": (
        "Modularity",
        "How many more edges fall inside the communities found from the vectors than chance would put there. "
        "Chance is 0.",
    ),
    "rho": (
        "ρ",
        "The part of the labels that cannot be read from the vectors. Lower is better, but wider vectors "
        "lower it too, so rank by gain.",
    ),
    "rho_null": (
        "ρ, shuffled",
        "The same with the labels shuffled: what ρ would be if the vectors knew nothing about them.",
    ),
    "reconstruction_auc_matched": (
        "Reconstruction, matched",
        "Reconstruction against unlinked pairs of equally popular nodes, so that degree alone earns nothing.",
    ),
    "grr": (
        "GRR",
        "How often a node looks more like one of its neighbours than like a stranger.",
    ),
    "nmi": (
        "NMI",
        "How far the communities agree with the labels, from 0 to 1.",
    ),
    "model_accuracy": (
        "Model accuracy",
        "How well the supervised model's own classifier predicts unseen labels.",
    ),
}
