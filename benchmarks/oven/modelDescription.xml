<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="2.0" modelName="Oven" guid="{distrl-benchmark-oven}" variableNamingConvention="structured">
  <CoSimulation modelIdentifier="oven" canHandleVariableCommunicationStepSize="true"/>
  <UnitDefinitions>
    <Unit name="degC"/> <Unit name="W"/> <Unit name="W/K"/> <Unit name="J/K"/>
  </UnitDefinitions>
  <ModelVariables>
    <ScalarVariable name="duty" valueReference="0" causality="input"><Real min="0" max="1" start="0"/></ScalarVariable>
    <ScalarVariable name="load" valueReference="1" causality="output" initial="exact"><Real unit="degC" start="150"/></ScalarVariable>
    <ScalarVariable name="element" valueReference="2" causality="output" initial="exact"><Real unit="degC" start="200"/></ScalarVariable>
    <ScalarVariable name="wall" valueReference="3" initial="exact"><Real unit="degC" start="80"/></ScalarVariable>
    <ScalarVariable name="der(load)" valueReference="4"><Real derivative="2"/></ScalarVariable>
    <ScalarVariable name="der(element)" valueReference="5"><Real derivative="3"/></ScalarVariable>
    <ScalarVariable name="der(wall)" valueReference="6"><Real derivative="4"/></ScalarVariable>
    <ScalarVariable name="rating" valueReference="7" causality="parameter" variability="fixed"><Real unit="W" min="0" start="2000"/></ScalarVariable>
    <ScalarVariable name="coupling" valueReference="8" causality="parameter" variability="fixed"><Real unit="W/K" min="0" start="10"/></ScalarVariable>
    <ScalarVariable name="leakage" valueReference="9" causality="parameter" variability="fixed"><Real unit="W/K" min="0" start="8"/></ScalarVariable>
    <ScalarVariable name="capacity" valueReference="10" causality="parameter" variability="fixed"><Real unit="J/K" min="0" start="1200"/></ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="2"/><Unknown index="3"/></Outputs>
    <Derivatives><Unknown index="5"/><Unknown index="6"/><Unknown index="7"/></Derivatives>
    <InitialUnknowns><Unknown index="5"/><Unknown index="6"/><Unknown index="7"/></InitialUnknowns>
  </ModelStructure>
</fmiModelDescription>
