-- Runs before each script, and leaves it only what cannot escape or outlast the time limit.
-- That limit is checked between Lua instructions, so each function in C must be bounded here.
local kube, check_budget = ...
local error, select, tostring, type = error, select, tostring, type

local function forbid(library, names)
  for name in names:gmatch("%S+") do
    library[name] = function() error(name .. " is not available to scripts", 2) end
  end
end

forbid(_G, "load loadstring loadfile dofile module getfenv setfenv getmetatable setmetatable")
forbid(_G, "rawget rawset rawequal newproxy collectgarbage gcinfo")
forbid(string, "gsub rep dump gfind")
os = { time = os.time, date = os.date }
coroutine = nil
print = function() end

function require(name)
  if name ~= "kube" then error("only the module kube is available", 2) end
  return kube
end
_G.kube = kube

local function within_budget(...)
  -- A script cannot catch the end of its budget, since it may be run again with a larger one.
  local ok, why = ...
  if type(why) == "userdata" then why = tostring(why):sub(1, 12) end
  check_budget(not ok and (why == "not enough memory" or why == "memory error"))
  return ...
end

for _, name in ipairs({ "pcall", "xpcall" }) do
  local protect = _G[name]
  _G[name] = function(body, ...)
    if name == "pcall" then return within_budget(protect(body, ...)) end
    -- A handler that runs inside the failed call would be out of the time limit's sight.
    local handler = ...
    local function finish(ok, ...)
      if ok then return true, ... end
      return false, handler((...))
    end
    return finish(pcall(body))
  end
end

local insert, remove, sort = table.insert, table.remove, table.sort

-- A table with a few scattered keys can have a length of billions, all of which would be shifted.
local function check_length(list)
  if type(list) == "table" and #list > 2 ^ 22 then error("the list is too long", 3) end
end

function table.remove(list, ...)
  check_length(list)
  return remove(list, ...)
end

function table.insert(list, ...)
  check_length(list)
  local position = select("#", ...) > 1 and tonumber((...))
  if position and (position < 1 or position > #list + 1) then error("position out of bounds", 2) end
  return insert(list, ...)
end

function table.sort(list, before)
  return sort(list, function(a, b)
    if before then return before(a, b) end
    return a < b
  end)
end
