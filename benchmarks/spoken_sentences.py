"""Writes sentences that espeak-ng speaks as WAV files, for examples/whisper.py: 6 to calibrate on, and 20 others."""

import argparse
from pathlib import Path

from scipy.io import wavfile
from tasks_speech import RATE, sentences, spoken

CALIBRATION, UNSEEN = 6, 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for number, wave in enumerate(spoken(sentences(CALIBRATION + UNSEEN))):
        kind = "calibration" if number < CALIBRATION else "unseen"
        wavfile.write(folder / f"{kind}_{number:02}.wav", RATE, wave.numpy())


if __name__ == "__main__":
    main()
