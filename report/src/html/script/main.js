// Setting the page up, and drawing it again when its width or its colours change.

setUpControls();
setUpSummary();
setUpPhases();
setUpLayers();
setUpPlot();
setUpTimeline();
setUpTable();

/** The parts that are drawn for one width, or with the colours of light or of dark. */
const charts = [drawByOp, drawByNode, drawLayers, drawRoofline, drawPlot, drawTimeline, drawSpread];
parts.push(drawControls, drawFindings, drawSummary, drawPhases, drawTable, ...charts);
choose({});

function drawCharts() {
  for (const draw of charts) draw();
}

let drawnWidth = document.body.clientWidth;
onresize = () => {
  // A phone changes the window's height as it scrolls, and that changes no chart.
  if (document.body.clientWidth === drawnWidth) return;
  drawnWidth = document.body.clientWidth;
  drawCharts();
};
matchMedia("(prefers-color-scheme: dark)").onchange = drawCharts;
