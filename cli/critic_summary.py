"""The description of a bundle's critic that `export` and `inspect` print."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from iac_control.store.bundle import Manifest


def describe_critic(manifest: Manifest) -> str:
    """Describe the kind of critic in `manifest`, its measured error, and why it is not exact."""
    accuracy, note = manifest.critic_accuracy, manifest.critic_note
    if manifest.critic is None:
        return f"Critic: none. {note or 'The problem is too large.'}"
    if accuracy is None:
        return "Critic: exact."
    errors = (
        f"On {accuracy.sample_count} states, its median error is {accuracy.median_error:.3g} "
        f"and its largest is {accuracy.max_error:.3g}, which is "
        f"{accuracy.max_error / accuracy.value_range:.2%} of its range."
    )
    if not accuracy.distilled:
        return f"Critic: exact. {errors}"
    return f"Critic: a distilled network, which raises no drift alarm. {errors}\n{note}"
