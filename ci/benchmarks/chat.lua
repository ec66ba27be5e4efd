-- Distinct 1 KB chat requests. With an argument, wrk stops after about that many.
local words, sent, answered, wanted = {}, 0, 0, nil
local text, head

function init(args)
  math.randomseed(os.time())
  for word in io.open("words"):read("*a"):gmatch("%S+") do words[#words + 1] = word end
  local some = {}
  for n = 1, 200000 do some[n] = words[math.random(#words)] end
  text, wanted = table.concat(some, " "), tonumber(args[1])
  head = "POST /api/chat HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 1024\r\n\r\n"
  if not wanted then response = nil end
end

function request()
  sent = sent + 1
  local start = math.random(#text - 1000)
  return string.format('%s{"model":"bench","stream":false,"messages":[{"role":"user","content":"%09d %s"}]}',
    head, sent, text:sub(start, start + 939))
end

function response()
  answered = answered + 1
  if answered == wanted then
    print("enough")
    io.stdout:flush()
    wrk.thread:stop()
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"count":%d,"rate":%f,"median":%d,"errors":%d}', summary.requests,
    summary.requests / summary.duration * 1e6, latency:percentile(50),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
