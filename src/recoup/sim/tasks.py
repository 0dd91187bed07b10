"""Finds a simulated task by its name."""

from recoup.core.errors import UsageError
from recoup.core.world import Task
from recoup.sim.scenes import GYM_PREFIX, is_task_file


def open_task(task: str | Task) -> Task:
    """A Meta-World task such as `pick-place`, or `gym:ID` for any Gymnasium environment."""
    if not isinstance(task, str):
        return task
    if is_task_file(task):
        raise UsageError(
            f"This takes a simulated task, and '{task}' names a live one.",
            "A task file is for rollout, retry, improve and regress run. In Python, give a "
            "recoup.RobotTask.",
        )
    if task.startswith(GYM_PREFIX):
        from recoup.sim.gym_task import GymTask

        return GymTask(task.removeprefix(GYM_PREFIX))
    from recoup.sim.sawyer import SawyerTask

    return SawyerTask(task.removesuffix("-v3"))
