"""Opening the configs and run records that name a component by `kind` or `model`, and not by `_target_`."""

from cltr.arguments import check_choice
from cltr.config.options import Node, SearchPath

# The option of the `learner` group whose class each value of `learner.model` selects.
LEARNER_MODELS = {"network": "dr_prop_dcg", "decomposition": "decomposition", "svm": "svm_prop_dcg", "trees": "trees"}


def resolve_target(search_path: SearchPath, group: str, node: Node, default_option: str) -> Node:
    """Return `node` with the `_target_` that it stands for.

    Args:
        search_path: Where the options are.
        group: The dotted key of `node`.
        node: A component's keys. `kind`, or `model` in a learner, selects the class of that option.
        default_option: The option whose class applies if `node` names none.
    """
    node, option = dict(node), None
    if "kind" in node and node["kind"] in SearchPath().list_options(group):
        option = node.pop("kind")
    elif group == "learner" and "model" in node:
        check_choice("learner.model", node["model"], LEARNER_MODELS)
        option = LEARNER_MODELS[node.pop("model")]
    if option is not None or "_target_" not in node:
        node["_target_"] = search_path.load_option(group, option or default_option)["_target_"]
    return node
