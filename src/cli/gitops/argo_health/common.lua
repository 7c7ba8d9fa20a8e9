local spec, status = obj.spec or {}, obj.status or {}
local is_observed = (status.observedGeneration or 0) >= (obj.metadata.generation or 0)

local function verdict(health, message)
  return {status = health, message = message}
end

-- The API server leaves out a count of zero.
local function count(field)
  return status[field] or 0
end

local function short_of(wanted, field, what)
  if count(field) < wanted then
    return verdict("Progressing", count(field) .. " of " .. wanted .. " pods are " .. what)
  end
end

local unobserved = verdict("Progressing", "Kubernetes has not acted on the latest change yet")
local healthy = verdict("Healthy")

local troubles = {
  ["failed"] = "The restart for a config change has failed. Fix or revert the change",
  ["stuck"] = "The restart for a config change is past its deadline",
  ["rolled-back"] = "A config change was undone, and the pods run the earlier config. Fix or revert the change",
  ["halted"] = "A config change is held back from these pods, because it failed elsewhere. Fix or revert the change",
}
local trouble = troubles[(obj.metadata.labels or {})["restamp.dev/state"] or ""]
if trouble then
  local workload = obj.kind .. "/" .. obj.metadata.name .. " -n " .. (obj.metadata.namespace or "default")
  return verdict("Degraded", trouble .. ". For details: restamp explain " .. workload)
end

-- Argo CD skips its own check for a kind that has a script, so the rest gives the verdicts of that check.
