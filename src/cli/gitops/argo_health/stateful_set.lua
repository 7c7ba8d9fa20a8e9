if not is_observed or count("observedGeneration") == 0 then
  return unobserved
end
local strategy, wanted = spec.updateStrategy or {}, spec.replicas or 0
local unready = short_of(wanted, "readyReplicas", "ready")
if unready then
  return unready
end
if strategy.type == "RollingUpdate" and strategy.rollingUpdate then
  local partition = strategy.rollingUpdate.partition
  return partition and short_of(wanted - partition, "updatedReplicas", "updated") or healthy
end
if strategy.type ~= "OnDelete" and status.currentRevision ~= status.updateRevision then
  return verdict("Progressing", "Some pods are of an earlier revision")
end
return healthy
