"""The graph that every writer reads, traced operators as rows of features, and their probes."""

from lutnas.graph.graph import INPUT, Graph, GraphBuilder, Node
from lutnas.graph.ops import Shape

__all__ = ["INPUT", "Graph", "GraphBuilder", "Node", "Shape"]
