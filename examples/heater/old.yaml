log:
  path: old.csv
  observations: [temperature, setpoint]
  actions: power
  reward: -abs(temperature - setpoint)
