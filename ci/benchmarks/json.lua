-- For wrk: posts the file `body.json` with a new number in place of each @, so that no two bodies share a chunk.
local parts = {}
local count = 0

function init()
  for part in (io.open("body.json"):read("*a") .. "@"):gmatch("([^@]*)@") do
    parts[#parts + 1] = part
  end
end

function request()
  count = count + 1
  return wrk.format("POST", "/items", { ["Content-Type"] = "application/json" }, table.concat(parts, tostring(count)))
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format('{"count": %d, "errors": %d}', summary.requests, failed))
end
