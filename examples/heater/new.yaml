log:
  path: new.csv
  observations: [temperature, setpoint]
  actions: power
  reward: -abs(temperature - setpoint)
