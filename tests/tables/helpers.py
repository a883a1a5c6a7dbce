"""Table files for the tests."""

from aqml.tables.dataset import prepare_dataset


def write_lines(directory, lines, name="table.csv", encoding="utf-8"):
    path = directory / name
    path.write_text("".join(f"{line}\n" for line in lines), encoding=encoding)
    return path


def read_lines(directory, lines, y=None, task=None):
    return prepare_dataset(write_lines(directory, lines), y, task)


def join_notes(dataset):
    return " ".join(note.text for note in dataset.notes)


def get_row_labels(dataset):
    return dataset.labels.to_array()[dataset.target.astype(int)].tolist()
