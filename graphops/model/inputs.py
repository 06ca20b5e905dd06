"""Building the predictor's features for new nodes, from the values that their old neighbours have stored.

The old nodes are those of the graph that the model was fitted on, and `passed_on` holds their stored values, as
`predict/saved_rows.py` describes. The `fragment` is the new nodes with their edges.
"""

import numpy as np

from graphops.model.fragment import Fragment
from graphops.predict.layout import FeatureLayout, Hops
from graphops.predict.neighbourhood import degree_statistics, neighbour_means
from graphops.runtime.keyed_rows import LayeredRows


def predictor_inputs(
    layout: FeatureLayout,
    passed_on: LayeredRows | None,
    fragment: Fragment,
    new: np.ndarray,
    blocks: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of the `new` nodes, and a mask of those that have an old neighbour.

    `blocks` holds their vectors, their full features and their reduced features.
    """
    if passed_on is None:
        return layout.label_free(*blocks, []), np.zeros(len(new), bool)
    is_old, rows = passed_on.find(fragment.keys)
    brief_width = len(layout.brief)
    width = rows["own"].shape[1]
    # A row of `own` holds a node's reduced features, and then its label message, which stays zero for a new node.
    own = np.zeros((len(is_old), width), np.float32)
    relations = fragment.first_relations(layout.relations)
    log_degrees = np.log1p(sum(each.degrees for each in relations))
    own[is_old] = rows["own"]
    own[new, :brief_width] = blocks[2]
    log_degrees[is_old] = rows["log_degree"][:, 0]

    hops = []
    has_neighbour = np.zeros(len(new), bool)
    for number, relation in enumerate(relations):
        edges = relation.take(new)
        near = np.zeros_like(own)
        near[is_old] = rows["near"][:, number * width : (number + 1) * width]
        near[new] = neighbour_means(edges, own)
        # An old node's stored means do not include the new node, so there is nothing to subtract from the second hop.
        hops.append(
            Hops(degree_statistics(edges, log_degrees, np.zeros(len(new))), near[new], neighbour_means(edges, near))
        )
        has_neighbour |= edges.keep(is_old[edges.indices]).degrees > 0
    label_free = layout.label_free(*blocks, [each.of(slice(brief_width)) for each in hops])
    return layout.with_labels(label_free, [each.of(slice(brief_width, None)) for each in hops]), has_neighbour
