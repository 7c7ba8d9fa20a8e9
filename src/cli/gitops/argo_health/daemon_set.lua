if not is_observed then
  return unobserved
end
if (spec.updateStrategy or {}).type == "OnDelete" then
  return healthy
end
local wanted = count("desiredNumberScheduled")
return short_of(wanted, "updatedNumberScheduled", "updated")
  or short_of(wanted, "numberAvailable", "available")
  or healthy
