<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="2.0" modelName="Jacketed vessel" guid="{distrl-benchmark-vessel}" variableNamingConvention="structured">
  <CoSimulation modelIdentifier="vessel" canHandleVariableCommunicationStepSize="true"/>
  <UnitDefinitions>
    <Unit name="degC"/> <Unit name="kW/K"/> <Unit name="kJ/K"/>
  </UnitDefinitions>
  <ModelVariables>
    <ScalarVariable name="valve" valueReference="0" causality="input"><Real min="0" max="1" start="0.45"/></ScalarVariable>
    <ScalarVariable name="contents" valueReference="1" causality="output" initial="exact"><Real unit="degC" start="60"/></ScalarVariable>
    <ScalarVariable name="jacket" valueReference="2" causality="output" initial="exact"><Real unit="degC" start="76"/></ScalarVariable>
    <ScalarVariable name="opening" valueReference="3" initial="exact"><Real start="0.45"/></ScalarVariable>
    <ScalarVariable name="der(contents)" valueReference="4"><Real derivative="2"/></ScalarVariable>
    <ScalarVariable name="der(jacket)" valueReference="5"><Real derivative="3"/></ScalarVariable>
    <ScalarVariable name="der(opening)" valueReference="6"><Real derivative="4"/></ScalarVariable>
    <ScalarVariable name="valve_size" valueReference="7" causality="parameter" variability="fixed"><Real unit="kW/K" min="0" start="1.2"/></ScalarVariable>
    <ScalarVariable name="transfer" valueReference="8" causality="parameter" variability="fixed"><Real unit="kW/K" min="0" start="0.9"/></ScalarVariable>
    <ScalarVariable name="feed" valueReference="9" causality="parameter" variability="fixed"><Real unit="kW/K" min="0" start="0.35"/></ScalarVariable>
    <ScalarVariable name="capacity" valueReference="10" causality="parameter" variability="fixed"><Real unit="kJ/K" min="0" start="120"/></ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="2"/><Unknown index="3"/></Outputs>
    <Derivatives><Unknown index="5"/><Unknown index="6"/><Unknown index="7"/></Derivatives>
    <InitialUnknowns><Unknown index="5"/><Unknown index="6"/><Unknown index="7"/></InitialUnknowns>
  </ModelStructure>
</fmiModelDescription>
