"""The baselines that see everything: a CNN, and the soft attention of Jetley et al. 2018."""
