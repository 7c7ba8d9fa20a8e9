if spec.paused then
  return verdict("Suspended", "The rollout is paused")
end
if not is_observed then
  return unobserved
end
for _, condition in ipairs(status.conditions or {}) do
  if condition.type == "Progressing" and condition.reason == "ProgressDeadlineExceeded" then
    return verdict("Degraded", "The rollout has made no progress within progressDeadlineSeconds")
  end
end
return short_of(spec.replicas or 0, "updatedReplicas", "updated")
  or short_of(count("replicas"), "updatedReplicas", "updated, and the others have not stopped yet")
  or short_of(count("updatedReplicas"), "availableReplicas", "available")
  or healthy
