"""A study for `mgce reproduce`: what it costs to cluster less often. docs/performance.md has the command."""

from mgce import Study

EVERY = {str(epochs): {"recluster_every": epochs, "known_k": True} for epochs in (1, 5, 10)}
STUDIES = {"reclustering": Study("How often to cluster", None, EVERY, "sweep", "epochs between two clusterings")}
