// An OPC UA server from another maker that only holds tags, with a PLC's mix of types.
// Takes the tags' first values as JSON on standard input, and prints where its certificate is.
const { OPCUAServer, OPCUACertificateManager, MessageSecurityMode, SecurityPolicy } = require("node-opcua");
const [folder, port] = process.argv.slice(2);

function typeOf(name) {
  if (name === "clock") return "Double";
  if (name === "enable" || name.endsWith(".on")) return "Boolean";
  return { mode: "Int16", heartbeat: "UInt16" }[name] ?? "Float";
}

(async () => {
  const tags = JSON.parse(require("fs").readFileSync(0, "utf8"));
  const manager = (name) =>
    new OPCUACertificateManager({ rootFolder: `${folder}/${name}`, automaticallyAcceptUnknownCertificate: true });
  const server = new OPCUAServer({
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    port: Number(port),
    securityModes: [MessageSecurityMode.SignAndEncrypt],
    securityPolicies: [SecurityPolicy.Basic256Sha256],
    serverCertificateManager: manager("pki"),
    userCertificateManager: manager("users"),
    allowAnonymous: false,
    userManager: { isValidUser: (user, password) => user === "mpc" && password === process.env.PLANT_PASSWORD },
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const namespace = space.registerNamespace("urn:plant");
  for (const [name, number] of Object.entries(tags)) {
    const dataType = typeOf(name);
    namespace
      .addVariable({ organizedBy: space.rootFolder.objects, browseName: name, nodeId: `s=${name}`, dataType })
      .setValueFromSource({ dataType, value: dataType === "Boolean" ? Boolean(number) : number });
  }
  await server.start();
  console.log(`ready ${server.certificateFile}`);
})();
