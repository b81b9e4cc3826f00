"""The multi-fixation RBM of Larochelle and Hinton 2010. Equations are numbered as in that paper."""
