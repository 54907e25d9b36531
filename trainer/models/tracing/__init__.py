"""From the buyer's own torch model to a graph, on the buyer's own machine.

The model runs on random rows while each torch call is translated into graph nodes. The Python in `forward` (loops,
shape arithmetic, branches on shapes) therefore works as written, and is not in the graph.
"""
