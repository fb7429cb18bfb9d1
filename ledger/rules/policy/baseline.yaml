rules:
  - rule_id: AG-BUD-002
    message: 80% of a limit is used
    verdict: REQUIRE_APPROVAL
    mode: shadow
    when:
      any:
        - {field: derived.budget.money_pct_used, gte: 80}
        - {field: derived.budget.seconds_pct_used, gte: 80}
        - {field: derived.budget.invocations_pct_used, gte: 80}
        - {field: derived.budget.reruns_pct_used, gte: 80}
        - {field: derived.budget.steps_pct_used, gte: 80}
        - {field: derived.budget.tokens_pct_used, gte: 80}
  - rule_id: AG-BUD-003
    message: the estimated cost is more than what remains
    verdict: BLOCK
    when: {field: derived.budget.money_overrun, equals: true}
  - rule_id: AG-BUD-004
    message: the action's cost cannot be estimated
    verdict: REQUIRE_APPROVAL
    mode: shadow
    when: {field: context.cost_estimate.known, equals: false}
  - rule_id: AG-BUD-005
    message: the cost is unknown, and at least the limit
    verdict: BLOCK
    mode: shadow
    when: {field: derived.budget.money_at_least_pct_used, gte: 100}
  - rule_id: AG-BUD-006
    message: the cost is unknown, at least the limit, and nobody is watching
    verdict: BLOCK
    when:
      all:
        - {field: derived.budget.money_at_least_pct_used, gte: 100}
        - {field: context.runner, exists: true}
  - rule_id: AG-BUD-007
    message: half the cost limit went without progress
    verdict: REQUIRE_APPROVAL
    mode: shadow
    notify: true
    when:
      all:
        - {field: derived.plan.money_pct_since_progress, gte: 50}
        - {field: derived.plan.tasks_pct_done, lt: 100}
  - rule_id: AG-BUD-008
    message: the cache has stopped hitting
    verdict: REQUIRE_APPROVAL
    mode: shadow
    notify: true
    when: {field: derived.pace.cache_misses, gte: 10}
