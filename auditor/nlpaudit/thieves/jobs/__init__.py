"""These modules run independent jobs in this process, in others, or on a cluster."""
