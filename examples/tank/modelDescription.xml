<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="2.0" modelName="Two tanks" guid="{distrl-example-tank}" variableNamingConvention="structured">
  <CoSimulation modelIdentifier="tank" canHandleVariableCommunicationStepSize="true"/>
  <UnitDefinitions>
    <Unit name="V"/> <Unit name="m"/> <Unit name="m/s"/> <Unit name="m2"/> <Unit name="m3/(s.V)"/>
  </UnitDefinitions>
  <DefaultExperiment startTime="0" stopTime="300" stepSize="3"/>
  <ModelVariables>
    <ScalarVariable name="pump" valueReference="0" causality="input" description="The pump's voltage">
      <Real unit="V" min="0" max="10" start="0"/>
    </ScalarVariable>
    <ScalarVariable name="lower.level" valueReference="1" causality="output" initial="exact" description="The level in the lower tank">
      <Real unit="m" min="0" max="0.5" start="0.1"/>
    </ScalarVariable>
    <ScalarVariable name="upper.level" valueReference="2" causality="output" initial="exact" description="The level in the upper tank">
      <Real unit="m" min="0" max="0.5" start="0.1"/>
    </ScalarVariable>
    <ScalarVariable name="der(lower.level)" valueReference="3"><Real unit="m/s" derivative="2"/></ScalarVariable>
    <ScalarVariable name="der(upper.level)" valueReference="4"><Real unit="m/s" derivative="3"/></ScalarVariable>
    <ScalarVariable name="pump_gain" valueReference="5" causality="parameter" variability="fixed" description="The pump's flow for each volt">
      <Real unit="m3/(s.V)" min="0" start="3.3e-6"/>
    </ScalarVariable>
    <ScalarVariable name="upper.outlet" valueReference="6" causality="parameter" variability="fixed" description="The area of the upper tank's outlet">
      <Real unit="m2" min="0" start="7e-6"/>
    </ScalarVariable>
    <ScalarVariable name="lower.outlet" valueReference="7" causality="parameter" variability="fixed" description="The area of the lower tank's outlet">
      <Real unit="m2" min="0" start="7e-6"/>
    </ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="2"/><Unknown index="3"/></Outputs>
    <Derivatives><Unknown index="4"/><Unknown index="5"/></Derivatives>
    <InitialUnknowns><Unknown index="4"/><Unknown index="5"/></InitialUnknowns>
  </ModelStructure>
</fmiModelDescription>
