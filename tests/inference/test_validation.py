import numpy as np

from pinn_runner.data.dataset import Dataset
from pinn_runner.inference.validation import Trial, run_penalty_continuation, search_hyperparameter, split_dataset


def test_continuation_stops_once_small_increases_accumulate_over_the_best_fit():
    errors = [1.0, 0.5, 0.51, 0.52, 0.53, 0.1]

    def create_trial(index):
        return Trial(index, np.full(100, errors[index]))

    assert run_penalty_continuation(create_trial(0), lambda last: create_trial(last + 1), margin=1.05).fit == 3
    assert run_penalty_continuation(create_trial(0), lambda last: None).fit == 0


def test_search_stops_after_the_given_number_of_consecutive_failures():
    errors = [3.0, 2.0, 2.5, 1.0, 1.5, 1.5, 0.1]
    best = [
        search_hyperparameter(range(7), lambda n, _: Trial(n, np.array([errors[n]])), limit).fit for limit in (1, 2, 3)
    ]
    assert best == [1, 3, 6]


def test_the_split_is_a_partition_and_can_hold_out_whole_frames():
    dataset = Dataset.from_grid({"x": np.arange(10.0), "t": np.arange(13.0)}, np.ones((10, 13), complex))
    by_sample, by_frame = split_dataset(dataset, 0), split_dataset(dataset, 0, by_frame=True)
    for split in (by_sample, by_frame):
        assert sorted([*split.train_indices, *split.validation_indices]) == list(range(130))
    assert len(by_sample.validation_indices) == 13
    assert np.unique_counts(dataset.points[by_frame.validation_indices, 1]).counts.tolist() == [10, 10]
