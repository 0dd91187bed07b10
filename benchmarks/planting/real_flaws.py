"""Flaws that the sample recordings really have, so that naming them is no false alarm.

These are model-labelled, each from the raw values or frames of an episode that a check flagged.
"""

REAL_FLAWS: dict[tuple[str, str], tuple[int, ...]] = {
    # Steps of 200 ms at 10 fps that no short step makes up for, in 2–7% of the rows.
    ("cr5-v21-av1", "time.loss"): (0, 2, 4, 7, 11, 15),
    # The left elbow stays at 73 for two seconds while its command goes on from 45 to 24.
    ("so101-bimanual-v30-novideo", "motion.tracking"): (14,),
}
