"""What a model would cost on gate hardware."""

import math

import msgspec

from aqml.circuit.tiling import CHECK_FRACTION, count_executed_circuits

# IBM's own rule of thumb for QPU time, and its limit on one Sampler job.
SECONDS_PER_JOB = 2.0
SECONDS_PER_SHOT = 0.00035
MAX_SHOTS_PER_JOB = 10_000_000


class ExecutionCounts(msgspec.Struct, frozen=True):
    """Bound circuits, and the jobs that they need at least because each waits for the one before."""

    circuits: int = 0
    jobs: int = 0
    sampler_calls: int = 0

    def __add__(self, other: ExecutionCounts) -> ExecutionCounts:
        return ExecutionCounts(
            self.circuits + other.circuits, self.jobs + other.jobs, self.sampler_calls + other.sampler_calls
        )


class Cost(msgspec.Struct, frozen=True):
    training_circuits: int
    training_jobs: int
    circuits_per_prediction: int
    shots: int
    two_qubit_gates: int  # in each circuit, before routing
    sampler_calls: int = 0  # to a dimod sampler
    n_weights: int | None = None  # of the circuit; None in the leaderboard of a file from release 0.1.0
    device: str | None = None  # the device or reference chip of the prices; None in a file from release 0.1.0
    tiles: int = 1  # how many circuits run side by side on it
    seconds_per_shot: float = SECONDS_PER_SHOT
    validation_rows: tuple[int, ...] = ()  # of each job that validates a model trained on the simulator

    @classmethod
    def from_counts(
        cls,
        training: ExecutionCounts,
        circuits_per_prediction: int,
        shots: int,
        two_qubit_gates: int,
        n_weights: int | None = None,
    ) -> Cost:
        jobs = max(training.jobs, math.ceil(training.circuits * shots / MAX_SHOTS_PER_JOB))
        return cls(
            training.circuits,
            jobs,
            circuits_per_prediction,
            shots,
            two_qubit_gates,
            training.sampler_calls,
            n_weights,
        )

    @property
    def qpu_seconds(self) -> float:
        """The estimated QPU time of training wholly on hardware."""
        return self.estimate_seconds(self.training_circuits, self.training_jobs)

    @property
    def validation_qpu_seconds(self) -> float | None:
        """The QPU time if the simulator trains, and hardware only corrects the readout and tests."""
        return sum(map(self.estimate_row_seconds, self.validation_rows)) if self.validation_rows else None

    @property
    def qpu_seconds_per_prediction(self) -> float:
        """For each row of a large job, at `shots`. A job's fixed 2 s come on top."""
        executed_fraction = (1 + CHECK_FRACTION) / self.tiles if self.tiles > 1 else 1
        return self.circuits_per_prediction * executed_fraction * self.shots * self.seconds_per_shot

    def estimate_row_seconds(self, row_count: int) -> float:
        """Return the QPU time of measuring `row_count` rows in one round."""
        circuit_count = row_count * self.circuits_per_prediction
        return self.estimate_seconds(circuit_count, math.ceil(circuit_count * self.shots / MAX_SHOTS_PER_JOB))

    def estimate_seconds(self, circuit_count: int, job_count: int) -> float:
        """Return the QPU time of `circuit_count` untiled circuits, divided equally among `job_count` jobs."""
        if job_count and self.tiles > 1:
            job_circuits = count_executed_circuits(
                math.ceil(circuit_count / job_count), self.tiles, self.shots
            )
            circuit_count = min(circuit_count, job_count * job_circuits)
        return job_count * SECONDS_PER_JOB + circuit_count * self.shots * self.seconds_per_shot
