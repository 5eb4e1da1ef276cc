-- This has wrk send the bodies in a file in turn. Each line is an account, a tab and a body.
local requests, sent = {}, 0

function init(arguments)
  for line in io.lines(arguments[1]) do
    local account, body = line:match("([^\t]*)\t(.*)")
    wrk.headers["X-Account"] = account
    requests[#requests + 1] = wrk.format("POST", nil, nil, body)
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, failed, summary.duration, latency:percentile(50), latency:percentile(99))
end
