"""Jobs and their run directories: training, sweeps, and the use of a trained model."""
