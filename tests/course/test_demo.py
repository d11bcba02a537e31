"""What the demo promises."""

from PIL import Image

from mgce.cli import main
from mgce.course.lesson import Lesson
from mgce.studies.readouts import read_out


def test_training_gains_30_points_and_finds_about_the_right_number_of_categories(tmp_path):
    """With the real backbone, on 20 of the 50 classes. There the gain is 45 points, and 20 are found."""
    lesson = Lesson(class_share=0.4, out=tmp_path, device="cpu", verbose=False)
    metrics, k_means = lesson.run().metrics_, read_out(lesson.frozen, lesson.data, "kmeans", known_k=True)
    assert not metrics["n_categories_given"]
    assert metrics["all"] > max(metrics["frozen_all"], k_means["all"]) + 0.3
    assert 16 <= metrics["n_categories"] <= 24


def test_the_command_saves_a_picture(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", *flags, "--epochs", "0"]) == 0
    assert "See what it found in mgce-demo.png" in capsys.readouterr().out
    assert Image.open("mgce-demo.png").width == 1500
