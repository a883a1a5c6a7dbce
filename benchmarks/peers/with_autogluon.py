import tempfile
import time

import pandas as pd
from autogluon.tabular import TabularPredictor
from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config


def run(train_path, test_path, metric, time_limit):
    """Return the test score and the CPU seconds of the fit: five-fold bagging of the default models but FastAI."""
    train, test = pd.read_csv(train_path), pd.read_csv(test_path)
    models = {
        name: values for name, values in get_hyperparameter_config("default").items() if name != "FASTAI"
    }
    with tempfile.TemporaryDirectory() as model_directory:
        predictor = TabularPredictor(
            "target",
            problem_type="regression" if metric == "r2" else None,
            eval_metric=metric,
            path=model_directory,
            verbosity=0,
        )
        started = time.process_time()
        predictor.fit(
            train,
            time_limit=time_limit,
            hyperparameters=models,
            num_bag_folds=5,
            num_cpus=1,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},  # the default starts Ray
        )
        cpu_seconds = time.process_time() - started
        return float(predictor.evaluate(test)[metric]), cpu_seconds
