"""Runs whose needs follow a known law, with noise."""

from decimal import Decimal

from ledger.calibration.samples import Sample, limits_for
from ledger.config.settings import Settings

TODAY = Settings().budget_settings()
NOISES = {
    "log-normal": lambda random: random.lognormvariate(0, 0.3),
    "uniform": lambda random: random.uniform(0.6, 1.4),
}


def whole_run(random, noise="log-normal", scale=1):
    plans = tuple((random.randint(1, 25), random.randint(0, 30)) for _ in range(random.choice([1, 1, 1, 2, 3])))

    def need(base, per_task, per_criterion):
        return scale * sum(base + per_task * t + per_criterion * c for t, c in plans) * NOISES[noise](random)

    cost = Decimal(f"{need(4, 1.4, 0.3):.2f}")
    return Sample(plans, {"cost": cost, "minutes": int(need(30, 11, 3)), "invocations": int(need(6, 4, 0.5))})


def as_recorded(run, random):
    """Cut off where today's limits run out. One in twenty of the rest has an unknown cost."""
    limits = limits_for(run.plans, TODAY)
    share = min(Decimal(limits[name]) / used for name, used in run.used.items() if used)
    if share <= 1:
        used = {name: type(used)(round(used * share, 2)) for name, used in run.used.items()}
        return run._replace(used=used, reached=False)
    if random.random() < 0.05:
        return run._replace(used=run.used | {"cost": run.used["cost"] / 2}, cost_known=False)
    return run


def percent_covered(settings, runs):
    def fits(run):
        limits = limits_for(run.plans, settings)
        return all(used < limits[name] for name, used in run.used.items())

    return 100 * sum(map(fits, runs)) / len(runs)
